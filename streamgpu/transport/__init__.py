"""ZeroMQ sockets, with their traps handled. Nothing here looks inside a message."""
