"""A row's way, last part: from a batch's results to an output's socket or callback."""
