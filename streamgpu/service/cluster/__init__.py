"""Shards as actors on a Ray cluster. Only orders, counts and the log go through Ray."""
