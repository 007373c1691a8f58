"""What outlives a restart or a reload: checkpoints, and what has been acknowledged."""
