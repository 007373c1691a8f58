"""What an engine counts, measures and shows of itself."""
