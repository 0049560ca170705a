"""Which jobs are failing or late, as that is stored."""

from dataclasses import dataclass
from typing import NamedTuple


class ShardFailure(NamedTuple):
    status: str
    code: int | None
    run: int


@dataclass(frozen=True)
class JobHealth:
    """A job that is not well, on one host if it runs on all."""

    job: str
    only_host: str
    lead: ShardFailure  # what speaks for the whole job
    shards: dict[int, ShardFailure]  # those that are not well


@dataclass(frozen=True)
class Lateness:
    job: str
    rule: str
    reason: str
    recheck: bool = False  # it has had a success since
