"""Active speaker detection: lip and audio encoders, their heads, and audio-visual sync."""
