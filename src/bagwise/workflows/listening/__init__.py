"""The parts of `bagwise listen`."""
