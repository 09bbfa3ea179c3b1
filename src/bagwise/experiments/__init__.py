"""Cross-validation and comparison of models."""
