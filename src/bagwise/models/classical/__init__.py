"""SVMs, forests and logistic regression on feature bags."""
