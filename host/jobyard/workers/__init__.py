"""The host's side of its worker processes. docs/workers.md describes how they work."""

from jobyard.workers.fleet import Fleet

__all__ = ["Fleet"]
