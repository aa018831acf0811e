"""User corrections, anchored in the video so that they can be applied to any analysis of it."""
