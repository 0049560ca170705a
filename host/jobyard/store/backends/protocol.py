"""What differs between SQLite and PostgreSQL."""

from collections.abc import Collection
from typing import Protocol

import sqlalchemy as sa

from jobyard.model.timestamps import Micros
from jobyard.store.pubsub import PubSub, Topic


class Backend(Protocol):
    engine: sa.Engine
    label: str  # names the database in a message, without any password
    shared: bool  # whether other hosts may be using it

    def begin_read(self, db: sa.Connection) -> None: ...

    def begin_write(self, db: sa.Connection, *, patient: bool) -> Micros | None:
        """Takes the one write lock. Returns the database's own time, if it has a clock.

        A `patient` writer may stay silent for long without being taken for frozen.
        """

    def notify(self, db: sa.Connection, topics: Collection[Topic]) -> None:
        """Tells other hosts, when the transaction commits."""

    def listen(self, pubsub: PubSub) -> None:
        """Rings the pubsub for what other hosts notify."""

    def is_open_to_local_code(self) -> bool:
        """Whether a plugin on this machine could get in with no credential."""

    def explain(self, error: BaseException) -> str: ...

    def close(self) -> None: ...
