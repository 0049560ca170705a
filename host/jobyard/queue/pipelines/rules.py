"""What a step does next, given the steps that it follows. Pure."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from jobyard.model.alert import name_some
from jobyard.model.execution import (
    FAILED_STATES,
    OPEN_STATES,
    Condition,
    Execution,
    ExecutionStatus,
    Needs,
    Outcome,
    Step,
    StepState,
)
from jobyard.model.run_status import ACTIVE, FAILURES, SUCCESSES, Status


class Verdict(NamedTuple):
    """`ACTIVE` means that the step may start."""

    state: StepState
    cause: str = ""
    reason: str = ""


MET, UNDECIDED = Verdict(StepState.ACTIVE), Verdict(StepState.WAITING)
# Where conditions disagree, the first of these decides.
_PRECEDENCE = [
    StepState.BLOCKED,
    StepState.SKIPPED,
    StepState.NOT_NEEDED,
    StepState.WAITING,
    StepState.ACTIVE,
]
_HOW_IT_ENDED = {
    StepState.FAILED: "failed",
    StepState.CANCELLED: "was cancelled",
    StepState.SKIPPED: "was skipped",
}


def judge(conditions: Iterable[Condition], steps: Mapping[str, Step]) -> Verdict:
    """Ignores the jobs that are not in `steps`, and the conditions that have no others."""
    known = [(outcome, {job: steps[job] for job in jobs if job in steps}) for outcome, jobs in conditions]
    return _first([_judge(outcome, each) for outcome, each in known if each])


def inside(needs: Needs, steps: Mapping[str, Step]) -> dict[str, Step]:
    """The upstreams that take part in the same execution."""
    return {
        job: step
        for job in needs.upstreams
        if (step := steps.get(job)) and step.state is not StepState.LEFT_OUT
    }


def _first(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: _PRECEDENCE.index(verdict.state), default=MET)


def _judge(outcome: Outcome, steps: Mapping[str, Step]) -> Verdict:
    states = {step.state for step in steps.values()}
    if outcome is Outcome.SUCCESS and StepState.OK in states:
        return MET
    if outcome is Outcome.FAILURE and states & FAILED_STATES:
        return MET
    if states & OPEN_STATES:
        return UNDECIDED
    if outcome is Outcome.END:
        return MET
    if outcome is Outcome.FAILURE:
        return Verdict(StepState.NOT_NEEDED, reason=f"{name_some(list(steps), most=3)} did not fail")
    return _first([_passed_down(job, step) for job, step in steps.items()])


def _passed_down(job: str, step: Step) -> Verdict:
    if step.state is StepState.NOT_NEEDED:
        return Verdict(step.state, reason=f"{job} was not needed")
    state = StepState.BLOCKED if step.state in FAILED_STATES else StepState.SKIPPED
    return Verdict(state, step.cause or job, step.reason or f"{job} {_HOW_IT_ENDED[step.state]}")


def state_of(statuses: Collection[str]) -> StepState:
    """From the last attempt of each of a step's shards."""
    if not ACTIVE.isdisjoint(statuses):
        return StepState.ACTIVE
    if not FAILURES.isdisjoint(statuses):
        return StepState.FAILED
    if Status.CANCELLED in statuses:
        return StepState.CANCELLED
    return StepState.OK if statuses and SUCCESSES.issuperset(statuses) else StepState.SKIPPED


def status_of(states: Collection[StepState], *, is_cancelled: bool = False) -> ExecutionStatus:
    """A handler that succeeds does not undo a failure, and a step that could not run is no success."""
    if not OPEN_STATES.isdisjoint(states):
        return ExecutionStatus.RUNNING
    if not FAILED_STATES.isdisjoint(states):
        return ExecutionStatus.FAILED
    if is_cancelled or StepState.CANCELLED in states:
        return ExecutionStatus.CANCELLED
    return ExecutionStatus.SKIPPED if StepState.SKIPPED in states else ExecutionStatus.OK


def blocked_by(execution: Execution, failed: str) -> list[str]:
    """The steps that cannot run if this one fails."""
    steps = execution.steps | {failed: Step(StepState.FAILED)}
    blocked: list[str] = []
    for job in execution.below(failed):
        needs = execution.graph[job]
        verdict = judge(needs.conditions, inside(needs, steps))
        if verdict.state is StepState.BLOCKED and not {failed, *blocked}.isdisjoint(needs.upstreams):
            steps[job] = Step(verdict.state, cause=verdict.cause, reason=verdict.reason)
            blocked.append(job)
    return blocked


def is_open_above(execution: Execution, job: str) -> bool:
    """A step is blocked by the first failure above it. Cleaning up after it must still wait for the other branches."""
    above = set(execution.graph[job].upstreams)
    for other in reversed(list(execution.graph)):
        if other in above:
            above.update(execution.graph[other].upstreams)
    return any(execution.steps[other].state in OPEN_STATES for other in above & execution.steps.keys())


def restart_below(execution: Execution, job: str) -> None:
    """Makes every step below this one wait again. One that is active does so when it has ended."""
    for other in execution.below(job):
        step = execution.steps[other]
        if step.state is StepState.ACTIVE:
            step.is_outdated = True
        else:
            execution.steps[other] = waiting_again(step)


def waiting_again(step: Step) -> Step:
    """It keeps the results that it took from other executions."""
    has_runs = step.state not in (StepState.WAITING, StepState.LEFT_OUT)
    return Step(round=step.round + has_runs, inputs=step.inputs)
