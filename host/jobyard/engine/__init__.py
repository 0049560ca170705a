"""Makes this host's processes match the desired state in the database, and records results."""

from jobyard.engine.loop import Engine
from jobyard.engine.pool_loader import Loader

__all__ = ["Engine", "Loader"]
