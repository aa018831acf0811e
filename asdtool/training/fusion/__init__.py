"""Fitting the fusion networks on simulated conversations."""
