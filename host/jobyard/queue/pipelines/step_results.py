"""What a step is given: the payload of its execution, and the results of the jobs that it follows."""

import json
from typing import NamedTuple

from jobyard.model.errors import Refused
from jobyard.model.execution import MAX_ITEMS, OPEN_STATES, Execution, StepState
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.units import format_size
from jobyard.store import Tx

MAX_INPUT_SIZE = 64 * 2**20
_WORST_FIRST = [*sorted(FAILURES), Status.CANCELLED, Status.SKIPPED, Status.WARNING, Status.OK]
_JSON_NAMES = {dict: "a dict", str: "text", bool: "a boolean", type(None): "None"}


class StepResult(NamedTuple):
    """Of several shards or items: the status and message of the worst, and a list of all their values."""

    status: Status
    message: str
    value: str  # JSON
    runs: list[int]  # the last attempts, in order


def upstream_results(tx: Tx, execution: Execution, job: str, group: str) -> dict[str, StepResult]:
    """Those of the job's upstreams that have ended. Raises `Refused` if they cannot be given whole."""
    results = {}
    for upstream in execution.graph[job].upstreams:
        step = execution.steps.get(upstream)
        if other := execution.steps[job].inputs.get(upstream):
            results[upstream] = read_result(tx, other, upstream, group)
        elif step and step.state not in OPEN_STATES and step.state is not StepState.LEFT_OUT:
            results[upstream] = read_result(tx, execution.id, upstream, group)
        if sum(len(result.value) for result in results.values()) > MAX_INPUT_SIZE:
            raise _too_large("the jobs that it follows")
    return results


def read_result(tx: Tx, execution_id: int, job: str, group: str) -> StepResult:
    """`group` is the reader's. Of another group's job, it learns only the status."""
    runs = tx.executions.last_attempts(execution_id, job)
    if not runs or (len(runs) < runs[0].shards and runs[0].status != Status.SKIPPED):
        raise Refused(f"the result of {job} was deleted from the history; run {job} again")
    if runs[0].shards == 0:  # it had no items
        return StepResult(Status.OK, "", "[]", [])
    if any(run.status not in _WORST_FIRST for run in runs):
        raise Refused(f"{job} is being run again; rerun this step when that has ended")
    worst = min(runs, key=lambda run: _WORST_FIRST.index(Status(run.status)))
    if worst.group != group:
        return StepResult(Status(worst.status), "", "null", [])
    if sum(run.value_size or 0 for run in runs) > MAX_INPUT_SIZE:
        raise _too_large(job)
    contents = tx.executions.contents(run.id for run in runs)
    values = [(run.status != Status.SKIPPED and contents[run.id][1]) or "null" for run in runs]
    is_list = worst.shards > 1 or worst.has_item or worst.only_host
    value = f"[{','.join(values)}]" if is_list else values[0]
    return StepResult(Status(worst.status), contents[worst.id][0] or "", value, [run.id for run in runs])


def read_items(tx: Tx, execution_id: int, job: str, group: str) -> list[str]:
    """The JSON of each item of a job's value."""
    result = read_result(tx, execution_id, job, group)
    items = json.loads(result.value)
    if not isinstance(items, list):
        found = f"the value of {job} is {_JSON_NAMES.get(type(items), 'a number')}"
        raise Refused(f"for_each needs a list, but {found}; make it return a list")
    if len(items) > MAX_ITEMS:
        raise Refused(
            f"for_each takes at most {MAX_ITEMS:,} items, but {job} returned {len(items):,}; group them into fewer"
        )
    return list(map(json.dumps, items))


def _too_large(whose: str) -> Refused:
    return Refused(
        f"the values of {whose} are over {format_size(MAX_INPUT_SIZE)}; hand on files with ctx.attach"
    )
