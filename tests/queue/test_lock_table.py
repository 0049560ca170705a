import itertools
import random
from collections import Counter

import pytest

from jobyard.queue.lock_table import Demand, LockTable


def admitted(sizes, holders, waiters):
    table = LockTable(sizes)
    for run, demand in holders.items():
        table.add_holder(run, demand.job, demand.locks)
    return [run for run, demand in waiters.items() if table.add_waiter(run, demand)]


def places(runs):
    return Counter(name for demand in runs.values() for name in (demand.job, *demand.locks))


@pytest.mark.parametrize("seed", range(100))
def test_limits_hold_and_every_run_starts_in_its_turn(seed):
    rng = random.Random(seed)
    sizes = {lock: rng.choice([1, 1, 2, 3]) for lock in "abcd"}
    demands = [
        Demand(f"job{n}", tuple(rng.sample("abcd", rng.randint(0, 3))), rng.choice([None, None, 1, 2]))
        for n in range(6)
    ]
    limits = sizes | {demand.job: demand.max_runs or 10**6 for demand in demands}
    holders, waiters, ids = {}, {}, itertools.count()
    for step in range(1000):
        if step < 100:
            for _ in range(rng.randint(0, 2)):
                waiters[next(ids)] = rng.choice(demands)
        started = admitted(sizes, holders, waiters)
        holders |= {run: waiters.pop(run) for run in started}
        used = places(holders)
        assert all(count <= limits[name] for name, count in used.items())
        assert holders or not waiters, "a deadlock"
        first_of_job = {demand.job: run for run, demand in reversed(waiters.items())}
        for run in first_of_job.values():
            demand, later = waiters[run], [holders[each] for each in started if each > run]
            assert all(other.job != demand.job for other in later)
            had_turn = any(holders[each].job == demand.job for each in started)
            if used[demand.job] < limits[demand.job] and not had_turn:
                taken = {lock for other in later for lock in other.locks if lock in demand.locks}
                assert all(used[lock] < sizes[lock] for lock in taken), "a later run took its place"
                wanted = used + places({each: other for each, other in waiters.items() if each < run})
                assert any(wanted[lock] >= sizes[lock] for lock in demand.locks), "it waits for nothing"
        if holders:
            del holders[rng.choice(list(holders))]
    assert not waiters


def test_a_job_reserves_no_more_places_than_it_could_use():
    both, one = Demand("both", ("small", "large"), None), Demand("one", ("large",), None)
    waiters = {2: both, 3: both, 4: both, 5: one, 6: one}
    assert admitted({"large": 3}, {1: both}, waiters) == [5]


def test_a_job_at_its_max_runs_reserves_nothing():
    capped, other = Demand("capped", ("a",), 1), Demand("other", ("a",), None)
    assert admitted({"a": 2}, {1: capped}, {2: capped, 3: other}) == [3]
