"""The data that every layer shares: types, batches, messages and errors."""
