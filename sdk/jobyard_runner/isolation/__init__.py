"""Finds out whether a worker is still as good as a new one. See "Reusing a worker" in docs/workers.md."""
