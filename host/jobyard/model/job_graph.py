"""Finds cycles among jobs that run after one another."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter


def find_cycle(upstreams: Mapping[str, Collection[str]]) -> list[str]:
    """Returns a cycle like [a, b, a], in which each job runs after the next, or []."""
    try:
        TopologicalSorter({job: before for job, before in upstreams.items() if before}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
