"""The order in which jobs run after one another."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter


def find_cycle(upstreams: Mapping[str, Collection[str]]) -> list[str]:
    """Jobs of which each runs after the next, with the first repeated at the end. Empty if there is no cycle."""
    try:
        TopologicalSorter({job: before for job, before in upstreams.items() if before}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
