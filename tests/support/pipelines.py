"""Steps that fail on request, and waiting for executions, on a real host."""

from tests.support.waiting import wait_for

STEP = """
    broken = ctx.data_dir / ctx.job
    if broken.exists() and broken.read_text() in str(ctx.scheduled_for):
        raise ValueError('it is broken')
"""


def _marker(host, job):
    return host.data_dir(job.partition(".")[0]) / job


def break_step(host, job, day=""):
    """For a job whose body is `STEP`. By default it fails on every day."""
    _marker(host, job).parent.mkdir(parents=True, exist_ok=True)
    _marker(host, job).write_text(day)


def mend_step(host, job):
    _marker(host, job).unlink()


def wait_for_end(api, begun, kind="executions"):
    """Takes a run and returns its execution, or with `kind="backfills"` takes and returns a backfill."""
    path = f"/{kind}/{begun.get('execution', begun['id'])}"
    return wait_for(lambda: (latest := api.get(path))["finished_at"] and latest, what=f"{path} to end")


def states_of(execution):
    return {step["job"]: step["state"] for step in execution["steps"]}
