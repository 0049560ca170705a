"""Finding a host and calling its API."""
