"""The list of jobs, one job, and commands."""

from fastapi import APIRouter, Response

from jobyard.model.errors import Refused
from jobyard.operations.jobs import job_editing, job_reading, job_search
from jobyard.operations.jobs.job_search import ROWS, Search
from jobyard.operations.plugins import commands
from jobyard.operations.plugins.commands import Action, CommandRequest
from jobyard.operations.reports import stats
from jobyard.operations.reports.job_summary import Condition
from jobyard.operations.runs import run_reading
from jobyard.web.console import charts
from jobyard.web.console.forms import Sent
from jobyard.web.console.rendering import AtDesk
from jobyard.web.console.template_filters import count

router = APIRouter()

_LATEST_RUNS = 12
_DONE = {
    Action.START: "Started",
    Action.STOP: "Stopped",
    Action.RESTART: "Restarted",
    Action.UNLOAD: "Unloaded",
    Action.ROLLBACK: "Rolled back",
    Action.REMOVE: "Removed",
}


@router.get("/jobs")
def list_jobs(
    desk: AtDesk,
    q: str = "",
    group: str = "",
    plugin: str = "",
    status: str = "",
    sort: str = "",
    page: int = 1,
) -> Response:
    condition = next((condition for condition in Condition if condition == status), None)
    search = Search(q[:200], group, plugin, condition, sort == "next", page)
    board = desk.do(job_search.search_jobs, search)
    return desk.page("jobs.html", board=board, search=search, conditions=list(Condition), rows=ROWS)


@router.get("/jobs/{job_id}")
def show_job(desk: AtDesk, job_id: str) -> Response:
    job = desk.do(job_reading.get_job, job_id)
    samples = desk.do(stats.job_samples, job.id, charts.RUNS)
    return desk.page(
        "job.html",
        job=job,
        stats=desk.do(stats.job_stats, job.id),
        durations=charts.duration_chart(samples),
        metrics=charts.metric_charts(samples),
        runs=desk.do(run_reading.list_runs, job=job.id, limit=_LATEST_RUNS, brief=True),
        around=desk.do(job_search.job_relations, job.id),
    )


@router.post("/jobs/{job_id}/delete")
def delete_job(desk: AtDesk, job_id: str) -> Response:
    desk.do(job_editing.delete_job, job_id)
    return desk.done(f"Deleted {job_id}.", "/jobs")


@router.post("/commands")
def run_command(desk: AtDesk, typed: Sent) -> Response:
    action = next((action for action in Action if action == typed.text("action")), None)
    targets = typed.getlist("target")
    if action is None or not targets:
        raise Refused("select at least one job, and say what to do with it")
    view = desk.do(commands.run_command, CommandRequest(action, targets, "now" in typed, to=typed.get("to")))
    what = (
        targets[0].removeprefix(commands.PLUGIN_PREFIX) if len(targets) == 1 else count(len(view.jobs), "job")
    )
    return desk.done(f"{_DONE[action]} {what}.", "/plugins" * (action == Action.REMOVE), hosts=view.hosts)
