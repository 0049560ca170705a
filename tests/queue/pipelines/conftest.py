import json

import pytest

from jobyard.operations.pipelines import execution_reading
from jobyard.operations.runs import run_control
from jobyard.queue.pipelines.step_results import upstream_results
from tests.engine.harness import engine
from tests.support.waiting import wait_for

__all__ = ["engine"]

# A job fails while a file names it, and waits while another does. Its value is its due time, or its `value` setting.
BODY = """
name = ctx.job.partition(".")[2]
while pathlib.Path(f"hold-{name}").exists() and not ctx.cancelled:
    ctx.sleep(0.005)
ctx.state["last"] = f"{ctx.scheduled_for:%d %H:%M}"
if pathlib.Path(f"fail-{name}").exists() or pathlib.Path(f"fail-{name}-{ctx.shard}").exists():
    return False
return ctx.settings.get("value", ctx.state["last"])
"""


class Pipeline:
    def __init__(self, engine):
        self.engine = engine
        engine.set_time("2027-03-01T00:30:00+00:00")

    def upload(self, **jobs):
        self.engine.upload(BODY, jobs=jobs, timezone="UTC")

    def mark(self, *names):
        """Replaces the files that make jobs fail or wait."""
        folder = self.engine.home.data / "default" / "p"
        for name in names:
            (folder / name).touch()
        for path in folder.iterdir():
            if path.name not in names:
                path.unlink()

    def settle(self):
        self.engine.wait_until_idle()

    def run(self, job, **options):
        run = self.engine.run(f"p.{job}", **options)
        self.settle()
        return run

    def rerun(self, run):
        again = self.engine.do(run_control.rerun, run.id)
        self.settle()
        return again

    def hours(self, count):
        self.engine.tick(3600, count)

    def runs(self, job):
        return self.engine.runs(f"p.{job}")

    def statuses(self, job):
        return [run.status for run in self.runs(job)]

    def executions(self, job=None):
        """The oldest first."""
        return self.engine.do(execution_reading.list_executions, job=job and f"p.{job}", limit=1000).items[
            ::-1
        ]

    def execution(self, run):
        return self.engine.do(execution_reading.get_execution, run.execution)

    def states(self, run):
        return {step.job[2:]: step.state for step in self.execution(run).steps}

    def wait_for(self, job, statuses):
        wait_for(lambda: self.statuses(job) == statuses)

    def inputs(self, run):
        """The value of each upstream, as this run was given it."""
        with self.engine.store.read() as tx:
            results = upstream_results(tx, tx.executions.get(run.execution), run.job, run.group)
        return {job[2:]: json.loads(result.value) for job, result in results.items()}


@pytest.fixture
def pipeline(engine):
    return Pipeline(engine)
