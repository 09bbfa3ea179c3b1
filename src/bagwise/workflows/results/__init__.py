"""A results folder: scoring scans for it, writing it, adding to it and reading it back."""
