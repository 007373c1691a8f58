"""The fault suite: does harm to a real daemon, and checks every row against a reference."""
