"""A file that a run has attached."""

from typing import NamedTuple


class RunFile(NamedTuple):
    run: int
    number: int  # among its run's files
    name: str
    size: int
