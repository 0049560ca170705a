"""The parts of a running host that operations work with."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from jobyard.access.signin import Throttle
from jobyard.access.vault import Vault
from jobyard.engine import Engine, Loader
from jobyard.model.config import LocalConfig
from jobyard.store import Store


@dataclass
class Services:
    store: Store
    vault: Vault
    config: LocalConfig
    loader: Loader
    engine: Engine
    throttle: Throttle = field(default_factory=Throttle)
    _turns: WeakValueDictionary[str, threading.Lock] = field(default_factory=WeakValueDictionary)
    _finding_turn: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def one_at_a_time(self, plugin: str) -> Iterator[None]:
        with self._finding_turn:
            turn = self._turns.setdefault(plugin, threading.Lock())
        with turn:
            yield
