"""Makes this host's processes match what the database says is wanted, and records what happens."""

from jobyard.engine.loader import Loader
from jobyard.engine.loop import Engine

__all__ = ["Engine", "Loader"]
