"""Evaluation of results, checkpoints and timelines against reference labels."""
