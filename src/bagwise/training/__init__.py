"""Training networks: the `Trainer`, its recipes, checkpoints, devices and processes."""
