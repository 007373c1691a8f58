"""What makes the engine a daemon: signals, HTTP and process settings."""
