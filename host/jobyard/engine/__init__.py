"""Makes this host's processes match the desired state in the database, and records results."""

from jobyard.engine.loader import Loader
from jobyard.engine.loop import Engine

__all__ = ["Engine", "Loader"]
