"""Measuring how much a detector depends on head pose (Stefanov et al., 2020)."""
