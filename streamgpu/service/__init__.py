"""What makes the engine a daemon: a worker, its supervisor, and HTTP."""
