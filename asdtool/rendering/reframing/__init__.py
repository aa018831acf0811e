"""Reframing: a video of another aspect ratio that follows the active speaker."""
