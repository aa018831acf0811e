"""Readers of transcripts from other tools, and writers that add speakers to them."""
