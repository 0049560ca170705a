"""Runs, and their logs."""

import json

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from jobyard.model.run_status import ACTIVE, FAILURES
from jobyard.operations.jobs import job_search
from jobyard.operations.runs import run_control, run_reading
from jobyard.web.console.rendering import PageDep
from jobyard.web.exact_json import exact_json

router = APIRouter()

_FILTERS = {"failed": FAILURES, "active": ACTIVE}
_MAX_OFFSET = 2**48


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


@router.get("/runs")
def list_runs(ctx: PageDep, job: str = "", status: str = "", cursor: str = "") -> Response:
    found = ctx.call(job_search.browse_runs, job or None, _FILTERS.get(status, ()), cursor)
    return ctx.render("runs.html", runs=found, job=job, status=status, cursor=cursor)


@router.get("/runs/{run_id}")
def show_run(ctx: PageDep, run_id: int) -> Response:
    run = ctx.call(run_reading.get_run, run_id)
    return ctx.render("run.html", run=run, attempts=ctx.call(run_reading.list_attempts, run_id))


@router.get("/runs/{run_id}/log")
def read_log(ctx: PageDep, run_id: int, start: int = 0) -> Response:
    """The page polls this. A stream for each tab would use up the browser's connections."""
    part = ctx.call(run_reading.read_log, run_id, max(-_MAX_OFFSET, min(start, _MAX_OFFSET)))
    headers = {"Log-End": str(part.end), "Log-Finished": json.dumps(part.finished)}
    return PlainTextResponse(part.data, headers=headers | _download(f"run-{run_id}.log"))


@router.get("/runs/{run_id}/result")
def download_result(ctx: PageDep, run_id: int) -> Response:
    text = exact_json(ctx.call(run_reading.get_run, run_id))
    return Response(text, headers=_download(f"run-{run_id}.json"), media_type="application/json")


@router.post("/runs/{run_id}/cancel")
def cancel(ctx: PageDep, run_id: int) -> Response:
    ctx.call(run_control.cancel_run, run_id)
    return ctx.done(f"Run {run_id} was told to stop.")


@router.post("/runs/{run_id}/again")
def run_again(ctx: PageDep, run_id: int) -> Response:
    again = ctx.call(run_control.rerun, run_id)
    return ctx.done("", f"/runs/{again.id}")
