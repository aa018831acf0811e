"""Decoding and encoding of video and audio on one playback clock. Only this package uses PyAV."""
