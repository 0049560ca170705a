"""The stored records of failing and late jobs."""

from dataclasses import dataclass
from typing import NamedTuple

from jobyard.model.alert import AlertKey, AlertKind
from jobyard.model.timestamps import Micros


class ShardFailure(NamedTuple):
    status: str
    code: int | None
    run: int


@dataclass(frozen=True)
class JobHealth:
    """A job with a failure or warning. One that runs on all hosts has a record for each."""

    job: str
    only_host: str
    worst: ShardFailure  # reported for the whole job
    shards: dict[int, ShardFailure]
    due: Micros = 0  # the latest due time that went wrong; a success for an earlier one is no recovery
    due_run: int = 0  # the run for that time

    @property
    def key(self) -> AlertKey:
        return AlertKey(AlertKind.RUNS, self.job, self.only_host)


@dataclass(frozen=True)
class Lateness:
    job: str
    rule: str
    reason: str
    recheck: bool = False  # the job has succeeded since
