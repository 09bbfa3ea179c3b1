"""Cross-validation and comparison of models."""

from bagwise.experiments.cross_validation import OutOfFold, cross_validate

__all__ = ["OutOfFold", "cross_validate"]
