"""A running pipeline: its config, its queues, its threads and its ledger."""
