"""What a person can do to an execution: rerun a step, or cancel it."""

from jobyard.model.errors import Conflict
from jobyard.model.execution import OPEN_STATES, Execution, Step, StepState
from jobyard.model.job import ResolvedJob
from jobyard.model.run import QueuedRun, Trigger
from jobyard.model.run_status import SUCCESSES
from jobyard.queue.cancellation import cancel
from jobyard.queue.enqueue import Enqueuer
from jobyard.queue.pipelines import rules
from jobyard.queue.pipelines.outside import step_in
from jobyard.queue.pipelines.progress import Progress
from jobyard.store import Tx


def rerun(progress: Progress, job: ResolvedJob, run: QueuedRun) -> list[int]:
    """Returns the ids of the step's new runs. Of shards or items, only those that failed run again."""
    tx, last_id = progress.tx, progress.tx.queue.last_id()
    execution = progress.get(run.execution) or progress.adopt(run)
    progress.note_end(execution.id, job.id)
    step = execution.steps[job.id]
    if step.state in OPEN_STATES:
        raise Conflict(f"{job.id} has not ended in execution {execution.id}; wait for it, or cancel it first")
    attempts = tx.executions.last_attempts(execution.id, job.id)
    failed = tx.queue.many(each.id for each in attempts if each.status not in SUCCESSES)
    if _can_repeat(step, failed, job) and len(attempts) >= failed[0].shards:
        enqueuer = Enqueuer(tx, progress.cluster, progress.hosts, {job.id: job.spec})
        enqueuer.add_reruns(failed)
        enqueuer.store()
        progress.restart(execution, job.id, Step(StepState.ACTIVE, step.round, inputs=step.inputs))
    else:
        progress.restart(execution, job.id, rules.waiting_again(step))
        progress.asked_for[execution.id, job.id] = run.overrides
    progress.advance()
    _require_started(execution, job.id)
    return [each.id for each in tx.executions.last_attempts(execution.id, job.id) if each.id > last_id]


def _can_repeat(step: Step, failed: list[QueuedRun], job: ResolvedJob) -> bool:
    """Not if it failed before it had its items."""
    has_items = not job.spec.for_each or all(run.item is not None for run in failed)
    return step.state in (StepState.FAILED, StepState.CANCELLED) and bool(failed) and has_items


def _require_started(execution: Execution, job: str) -> None:
    step = execution.steps[job]
    if step.state in (StepState.WAITING, StepState.LEFT_OUT):
        raise Conflict(
            f"{job} cannot run in execution {execution.id} yet; the jobs that it follows must end first"
        )
    if step.reason:
        fix = f"; rerun {step.cause} first" if step.cause in execution.steps else ""
        raise Conflict(f"{job} cannot run in execution {execution.id}, because {step.reason}{fix}")


def cancel_execution(progress: Progress, execution_id: int, by: str) -> None:
    if execution := progress.get(execution_id):
        execution.cancelled = by
    cancel(progress.tx, progress.tx.queue.of_execution(execution_id), f"cancelled by {by}")
    progress.look_again([execution_id])


def blocking_failure(tx: Tx, job: str) -> QueuedRun | None:
    """The failed run of a pipeline that a manual run of this job takes the place of, if there is one."""
    for lacking in tx.executions.last_lacking(job):
        for execution_id in tx.executions.holding(job, job, {lacking.due})[:1]:
            if step_in(tx, execution_id, job).state in (
                StepState.FAILED,
                StepState.CANCELLED,
            ):
                return tx.queue.many([tx.executions.last_attempts(execution_id, job)[0].id])[0]
    run = tx.queue.last_run(job)
    execution = tx.executions.get(run.execution) if run and run.is_tracked else None
    if execution is None or len(execution.steps) == 1 or execution.steps[job].state is not StepState.FAILED:
        return None
    # Where a person began it with this very job, a new execution does the same work.
    return None if (execution.job, execution.trigger) == (job, Trigger.MANUAL) else run
