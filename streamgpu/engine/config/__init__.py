"""What a config says: its typed models, how it is read, and what follows from it."""
