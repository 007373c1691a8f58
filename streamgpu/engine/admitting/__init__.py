"""A row's way, second part: from a decoded message to jobs, each with its streams and its plan."""
