"""ZeroMQ sockets with their traps handled, and shared memory. Nothing here reads a message."""
