"""Adding runs to the queue, and cancelling them. The engine and operations share this."""
