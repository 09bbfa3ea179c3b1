"""Labelled bags, preprocessed once."""
