"""Steps on records."""
