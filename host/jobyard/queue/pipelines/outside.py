"""Finds the result that a step takes from an upstream that is not part of its execution."""

from typing import NamedTuple

from jobyard.model.execution import Execution, Needs, Step, StepState
from jobyard.model.timestamps import Micros, format_in_zone
from jobyard.queue.pipelines import rules
from jobyard.queue.pipelines.graph import PipelineGraph
from jobyard.store import Tx


class Found(NamedTuple):
    step: Step
    execution: int | None  # None if it has no such result, or none yet
    due: Micros = 0


def find_input(tx: Tx, graph: PipelineGraph, execution: Execution, job: str, upstream: str) -> Found:
    """The upstream's result for its nearest due time, or else its latest one that `job` has not used."""
    if chosen := execution.steps[job].inputs.get(upstream):
        return Found(step_in(tx, chosen, upstream), chosen)
    if not execution.is_for_now and (nearest := _nearest_due_time(graph, upstream, execution.scheduled_for)):
        return _for_due_time(tx, graph, execution, upstream, *nearest)
    if unused := None if execution.backfill else tx.jobs.unused_results(job).get(upstream):
        return Found(step_in(tx, unused, upstream), unused)
    reason = f"{upstream} has not succeeded since {job} last ran; run it: jobyard run {upstream}"
    return Found(Step(StepState.SKIPPED, cause=upstream, reason=reason), None)


def with_migrated_joins(
    tx: Tx, graph: PipelineGraph, first: str
) -> tuple[dict[str, Needs], dict[str, dict[str, int]]]:
    """The steps of a due time, and any results that are chosen for them already.

    A join that was half done when the database was migrated has no execution to wait in, so it gets this one.
    """
    steps, all_below = graph.steps(first, True), graph.steps(first, False)
    inputs: dict[str, dict[str, int]] = {}
    for job, needs in all_below.items() if len(all_below) > len(steps) else ():
        if job not in steps and not steps.keys().isdisjoint(needs.upstreams):
            done = {
                up: each for up, each in tx.jobs.unused_results(job).items() if not tx.executions.get(each)
            }
            if all(not (steps.keys() | done.keys()).isdisjoint(each.jobs) for each in needs.conditions):
                steps, inputs[job] = steps | {job: needs}, {up: done[up] for up in done.keys() - steps.keys()}
    return {job: needs for job, needs in all_below.items() if job in steps}, inputs


def step_in(tx: Tx, execution_id: int, job: str) -> Step:
    """Also for a run from the time when the job was a lone one."""
    execution = tx.executions.get(execution_id)
    if execution and (step := execution.steps.get(job)) and step.state is not StepState.LEFT_OUT:
        return step
    return Step(rules.state_of({run.status for run in tx.executions.last_attempts(execution_id, job)}))


def _nearest_due_time(graph: PipelineGraph, job: str, instant: Micros) -> tuple[Micros, str] | None:
    """With the job whose schedule has it."""
    times = []
    for source in graph.sources(job):
        timetable, resolved = graph.timetable(source), graph.find_job(source)
        assert timetable and resolved
        times += [(time, source) for time in timetable.around(instant, resolved.stored.anchors)]
    return min(times, key=lambda each: (abs(each[0] - instant), each), default=None)


def _for_due_time(
    tx: Tx,
    graph: PipelineGraph,
    execution: Execution,
    upstream: str,
    due: Micros,
    source: str,
) -> Found:
    candidates = [
        Found(step_in(tx, other, upstream), other, due)
        for other in tx.executions.holding(upstream, source, {due, execution.scheduled_for})
        if other != execution.id
    ]
    ran = [found for found in candidates if found.step.state not in (StepState.SKIPPED, StepState.CANCELLED)]
    if candidates:
        return (ran or candidates)[0]
    cursor, job = tx.jobs.cursors([source]).get(source), graph.find_job(source)
    if cursor and cursor.next_due and cursor.next_due <= due:
        return Found(Step(), None, due)
    assert job
    reason = f"{upstream} did not run for {format_in_zone(due, job.timezone)}"
    if not job.started:
        reason += f", and {source} is stopped"
    return Found(Step(StepState.SKIPPED, cause=upstream, reason=reason), None, due)
