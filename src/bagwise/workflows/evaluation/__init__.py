"""The parts of `evaluate`: reading predictions, and joining labels to them."""
