"""All that runs inside a worker or its keeper, and the protocol that they speak with the host."""
