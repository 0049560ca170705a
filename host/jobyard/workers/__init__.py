"""The host's side of its worker processes. docs/workers.md describes how they work."""

from jobyard.workers.fleet import Fleet
from jobyard.workers.foreground import run_in_foreground

__all__ = ["Fleet", "run_in_foreground"]
