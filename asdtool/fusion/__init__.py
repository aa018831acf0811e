"""Audio-visual fusion over a whole video. It operates on arrays, and decodes and infers nothing."""
