"""Steps within one row's array or table."""
