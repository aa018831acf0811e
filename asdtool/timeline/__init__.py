"""Speaker turns, and what is derived from them: statistics, confidence and word attribution."""
