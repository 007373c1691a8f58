"""End-to-end benchmarks that check the results they time. See `python -m benchmarks --help`."""
