"""Gaussian processes over instances."""
