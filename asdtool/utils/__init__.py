"""General-purpose helpers for arrays, boxes, files, text, threads and logging."""
