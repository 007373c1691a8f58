"""A row's way, first part: from an input's socket or generator to a decoded message."""
