"""A run's output folder, its checkpoints, and resuming from one."""
