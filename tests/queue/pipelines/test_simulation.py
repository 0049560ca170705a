"""Random pipelines with failures, retries, reruns, backfills and crashes, checked against a plain model."""

import os
import random
from collections import Counter

import pytest

from jobyard.model.run_status import FAILURES, SUCCESSES
from tests.queue.pipelines.simulation import Simulation

HOUR = 3600 * 10**6
KEYS = ("for_each", "after", "after_end", "after_any", "after_failure")
SEEDS = int(os.environ.get("JOBYARD_SEEDS", "16"))


class Model:
    """A random pipeline, and what the manual says about it."""

    def __init__(self, chance):
        self.jobs, self.periods, self.offsets = {}, {}, {}
        for name in "abcdefgh"[: chance.randint(4, 8)]:
            keys, earlier = {}, [f"p.{other}" for other in self.jobs]
            if name == "a" or (name < "d" and chance.random() < 0.5):
                if chance.random() < 0.85:
                    hours, minute = chance.choice([1, 2, 6]), chance.choice([0, 20, 40])
                    keys["schedule"] = f"{minute} */{hours} * * *"
                    self.periods[f"p.{name}"], self.offsets[f"p.{name}"] = hours * HOUR, minute * HOUR // 60
            else:
                for key in {
                    chance.choice([*KEYS, "after", "after"]) for _ in range(chance.choice([1, 1, 2]))
                }:
                    keys[key] = None
                for key in sorted(keys):
                    some = chance.sample(earlier, min(len(earlier), chance.randint(1, 3)))
                    keys[key] = some[0] if key == "for_each" else some
            if "for_each" not in keys and chance.random() < 0.15:
                keys["shards"] = 2
            if chance.random() < 0.3:
                keys["retry"] = {"times": 1, "delay": "5m"}
            self.jobs[name] = keys

    def conditions(self, job):
        """Pairs of a key and jobs, of which one must do what the key asks."""
        keys = self.jobs[job[2:]]
        single = [("after", [keys["for_each"]])] if "for_each" in keys else []
        single += [(key, [each]) for key in ("after", "after_end") for each in keys.get(key, ())]
        return single + [(key, keys[key]) for key in ("after_any", "after_failure") if key in keys]

    def upstreams(self, job):
        return {each for _, jobs in self.conditions(job) for each in jobs}

    def above(self, job):
        return {job}.union(*map(self.above, self.upstreams(job)))

    def sources(self, job):
        choices = [set().union(*map(self.sources, jobs)) for _, jobs in self.conditions(job)]
        rarest = min(
            filter(None, choices),
            key=lambda jobs: sum(6 * HOUR // self.periods[j] for j in jobs),
            default=set(),
        )
        return rarest | ({job} & self.periods.keys())

    def nearest_distance(self, job, instant):
        since = [
            ((instant - self.offsets[each]) % self.periods[each], self.periods[each])
            for each in self.sources(job)
        ]
        return min(min(past, period - past) for past, period in since)

    def may_run(self, job, outcomes):
        """`outcomes` has "ok", "failed" (also for blocked) or "other" for the upstreams that have ended."""
        wanted = {"after": {"ok"}, "after_any": {"ok"}, "after_failure": {"failed"}}
        return all(
            any(outcomes.get(each) in wanted.get(key, {"ok", "failed", "other"}) for each in jobs)
            for key, jobs in self.conditions(job)
        )


def outcomes_in(rows, first):
    """From an execution's rows alone."""
    outcomes = {}
    for job in sorted(rows):
        last = {run.shard: run for run in rows[job] if run.round == rows[job][-1].round}.values()
        statuses = {run.status for run in last}
        if statuses <= SUCCESSES or rows[job][-1].shards == 0:
            outcomes[job] = "ok"
        elif statuses & FAILURES or (job != first and rows[job][-1].message.endswith(" failed")):
            outcomes[job] = "failed"
        else:
            outcomes[job] = "other"
    return outcomes


@pytest.mark.parametrize(
    ("database", "seed"),
    [("sqlite" if seed % 8 else "postgresql", seed) for seed in range(SEEDS)],
    indirect=["database"],
)
def test_no_step_runs_twice_unasked_sees_anothers_input_or_lacks_a_row(engine, seed):
    chance = random.Random(seed)
    model = Model(chance)
    simulation = Simulation(engine, chance, model.jobs)
    simulation.play(turns=150)
    executions = {execution.id: execution for execution in simulation.finish()}
    assert simulation.overlaps == []

    for execution in executions.values():
        rows = {}
        with engine.store.read() as tx:
            for run in tx.history.of_execution(execution.id, brief=True):
                rows.setdefault(run.job, []).append(run)
        is_closed = all(model.upstreams(job) <= rows.keys() for job in rows.keys() - {execution.job})
        if execution.trigger != "manual":
            assert rows.keys() == {
                f"p.{job}" for job in model.jobs if execution.job in model.sources(f"p.{job}")
            }
        outcomes = outcomes_in(rows, execution.job)
        assert (execution.status == "failed") == ("failed" in outcomes.values()), execution
        for job, runs in rows.items():
            asked = any((execution.id, each) in simulation.reruns for each in model.above(job))
            times = Counter(run.shard for run in runs if run.status in SUCCESSES)
            if not asked and is_closed:
                assert max(times.values(), default=0) <= 1 and runs[-1].round == 0, (execution, job)
            if (
                is_closed
                and job != execution.job
                and not execution.cancelled
                and rows[execution.job][-1].started_at
            ):
                was_skipped = runs[-1].status == "skipped" and runs[-1].shards > 0
                was_cancelled = "cancelled by" in (runs[-1].message or "")
                assert was_cancelled or was_skipped != model.may_run(job, outcomes), (execution, job)

    for run, inputs, statuses in simulation.started:
        execution = executions.get(run.execution)
        if execution and run.job != execution.job:
            needed = [jobs for key, jobs in model.conditions(run.job) if key in ("after", "after_any")]
            assert all(any(statuses.get(job) in SUCCESSES for job in jobs) for jobs in needed), run
        for upstream, sources in inputs.items() if execution else ():
            for source in sources:
                if execution.trigger != "manual" and execution.job in model.sources(upstream):
                    assert source.execution == run.execution, (run, source)
                elif execution.trigger != "manual" and model.sources(upstream) and source.trigger != "manual":
                    distance = abs(source.scheduled_for - run.scheduled_for)
                    began_by_hand = executions.get(source.execution, execution).trigger == "manual"
                    assert began_by_hand or distance == model.nearest_distance(upstream, run.scheduled_for)
    assert len(simulation.started) > 5
