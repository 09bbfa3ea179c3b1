"""Splits, metrics, calibration and significance, on plain arrays."""
