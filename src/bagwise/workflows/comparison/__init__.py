"""The parts of `compare`: its cohorts and splits, and its tables of predictions."""
