"""A row's way, third part: from the queues, in a batch, through a slot."""
