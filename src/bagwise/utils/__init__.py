"""Plumbing that knows nothing of scans or models: files, text, progress and parallel maps."""
