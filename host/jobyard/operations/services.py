"""The parts of a running host that operations work with."""

from dataclasses import dataclass, field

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
