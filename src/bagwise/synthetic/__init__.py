"""Synthetic heads, thighs and slides with known findings, for the demo, tests and benchmarks."""
