"""The parts of `bagwise review`."""
