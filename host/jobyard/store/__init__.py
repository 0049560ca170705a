"""Tables, queries and migrations: the only SQL."""

from jobyard.store.database import Store, Tx
from jobyard.store.pubsub import Topic

__all__ = ["Store", "Topic", "Tx"]
