"""Batches of videos: input discovery, resuming, worker processes and executors."""
