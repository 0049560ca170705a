"""Counts the steps of SQLite's virtual machine, which do not depend on the computer's speed."""

from contextlib import closing

import pytest

from jobyard.model.job import Job
from jobyard.model.run import QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.worker_events import RunResult
from jobyard.store import Store
from jobyard.store.queries.job_summaries import JobSummaryQueries

QUERIES = {
    "active runs": lambda tx: tx.queue.of_jobs(["mine"]),
    "activity": lambda tx: tx.alerts.runs.activity_of("mine"),
    "last run": lambda tx: tx.history.last_ended(["mine"]),
    "samples": lambda tx: tx.history.samples("mine", "default", 10),
    "recent statuses": lambda tx: JobSummaryQueries(tx.db).recent_statuses("mine", "default", 10),
    "last success": lambda tx: JobSummaryQueries(tx.db).last_success("mine"),
    "expected success": lambda tx: tx.alerts.runs.last_success("mine", 0),
}


def steps_after(tx, ids, query):
    """Adds runs of a former job first."""
    tx.queue.add([QueuedRun(n, "mine", "default", n) for n in ids])
    tx.queue.finish(RunResult(n, Status.OK, n) for n in ids)
    tx.jobs.put([Job("mine", plugin="p", group="default", live=True, created_after_run=ids[-1])])
    steps = []
    driver = tx.db.connection.driver_connection
    driver.set_progress_handler(lambda: steps.append(1), 1)
    query(tx)
    driver.set_progress_handler(None, 1)
    return len(steps)


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_about_a_job_costs_no_more_as_history_grows(tmp_path, name):
    with closing(Store(tmp_path / "jobyard.db")) as store:
        store.migrate("UTC")
        with store.write() as tx:
            few = steps_after(tx, range(1, 10), QUERIES[name])
            assert steps_after(tx, range(10, 1000), QUERIES[name]) < 2 * few
