"""Every job that a caller may see, grouped by condition."""

from enum import StrEnum

from jobyard import alerts
from jobyard.access.caller import Caller
from jobyard.model.job import DesiredState
from jobyard.model.job_health import ShardFailure
from jobyard.model.run_status import Status
from jobyard.store import Tx
from jobyard.store.queries.job_summaries import JobSummaryQueries


class Condition(StrEnum):
    """Most urgent first. A job may have several."""

    FAILING = "failing"
    BLOCKED = "blocked"
    LATE = "late"
    WARNING = "warning"
    RUNNING = "running"
    QUEUED = "queued"
    STOPPED = "stopped"


class JobSummary:
    """As in alerts, an error that is ignored or will be retried is not a failure."""

    def __init__(self, tx: Tx, caller: Caller) -> None:
        queries = JobSummaryQueries(tx.db)
        self.jobs = {job.id: job for job in queries.listings(caller.groups)}
        self.active = {key: n for key, n in tx.history.active_counts().items() if key[0] in self.jobs}
        self.failures: dict[str, ShardFailure] = {}
        for job, failure in queries.failures():
            if job in self.jobs and (job not in self.failures or failure.status != Status.WARNING):
                self.failures[job] = failure
        warning = {job for job, failure in self.failures.items() if failure.status == Status.WARNING}
        self.members: dict[Condition, set[str]] = {
            Condition.FAILING: self.failures.keys() - warning,
            Condition.BLOCKED: set(queries.blocked(self.jobs)),
            Condition.LATE: alerts.late_jobs(tx).keys() & self.jobs.keys(),
            Condition.WARNING: warning,
            Condition.RUNNING: {job for job, status in self.active if status == Status.RUNNING},
            Condition.QUEUED: {job for job, status in self.active if status == Status.QUEUED},
            Condition.STOPPED: {
                job.id for job in self.jobs.values() if job.desired_state != DesiredState.STARTED
            },
        }

    def counts(self) -> dict[Condition, int]:
        return {condition: len(members) for condition, members in self.members.items()}

    def conditions_of(self, job: str) -> list[Condition]:
        return [condition for condition, members in self.members.items() if job in members]
