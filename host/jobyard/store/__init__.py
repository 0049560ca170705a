"""Tables, queries and migrations: the only SQL."""

from jobyard.store.bell import Topic
from jobyard.store.database import Store, Tx

__all__ = ["Store", "Topic", "Tx"]
