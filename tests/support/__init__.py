"""Fakes, synthetic data and drivers that several test modules share."""
