"""Runs, and their logs."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field

from jobyard.model.errors import NotFound, Refused, Unavailable, did_you_mean
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.tables import Table
from jobyard.model.timestamps import micros
from jobyard.model.units import parse_duration
from jobyard.operations.paging import DEFAULT_LIMIT, offset_page
from jobyard.operations.runs import run_control, run_reading
from jobyard.operations.runs.views import RunView
from jobyard.operations.views import Page
from jobyard.store import Topic
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.request_context import RequestContext, Visitor
from jobyard.web.streams import UNBUFFERED, followed_log

router = APIRouter(tags=["runs"])


class RunBody(Table):
    settings: dict[str, Any] | None = Field(default=None, description="Overrides, for this run alone.")
    scheduled_for: str | None = Field(default=None, description="With no offset, in the job's time zone.")
    wait: bool = Field(default=False, description="Answer once the run has ended.")


@router.post("/jobs/{job_id}/runs", status_code=201)
async def run_now(visit: Visitor, job_id: str, body: RunBody | None = None) -> RunView:
    """Of several shards or hosts, the answer is the first; with `wait`, the first that failed."""
    body = body or RunBody()
    run = await visit.do(run_control.run_now, job_id, body.settings, body.scheduled_for)
    return await _ended(visit, run) if body.wait else run


async def _ended(visit: RequestContext, run: RunView) -> RunView:
    async with aclosing(
        visit.changes(Topic.RUNS, at_most_every=0.005 if run.shards == 1 else 0.1)
    ) as changes:
        async for _ in changes:
            parts = [part for part in await visit.do(run_reading.list_attempts, run.id) if part.attempt == 1]
            if all(part.finished_at is not None for part in parts):
                failed = next((part for part in parts if part.status in FAILURES), run)
                return await visit.do(run_reading.get_run, failed.id)
    raise Unavailable(f"the host stopped before run {run.id} ended; look at it later with: jobyard runs")


@router.get("/runs")
async def list_runs(
    visit: Visitor,
    job: str | None = None,
    status: Annotated[list[str] | None, Query(description='Statuses, or "failed" for every failure.')] = None,
    since: Annotated[str | None, Query(description='Not ended longer ago than this, like "12h".')] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RunView]:
    """The newest first."""
    start = visit.services.store.now() - micros(parse_duration(since)) if since else None
    statuses = _statuses(",".join(status or []))
    return await visit.do(
        run_reading.list_runs, job=job or None, statuses=statuses, since=start, cursor=cursor, limit=limit
    )


def _statuses(text: str) -> set[Status]:
    named = {status.value: {status} for status in Status} | {"failed": set(FAILURES)}
    statuses: set[Status] = set()
    for word in text.lower().replace(",", " ").split():
        if word not in named:
            hint = did_you_mean(word, named) or f"; choose from {', '.join(named)}"
            raise Refused(f"{word[:100]!r} is not a status{hint}", path=("status",))
        statuses |= named[word]
    return statuses


@router.get("/runs/{run_id}")
async def get_run(visit: Visitor, run_id: str) -> RunView:
    return await visit.do(run_reading.get_run, _number(run_id))


@router.get("/runs/{run_id}/attempts")
async def list_attempts(
    visit: Visitor, run_id: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[RunView]:
    """Every attempt, shard and host of the same execution, the oldest first."""
    return offset_page(await visit.do(run_reading.list_attempts, _number(run_id)), cursor, limit)


@router.get("/runs/{run_id}/log", response_class=PlainTextResponse)
async def get_log(
    visit: Visitor,
    run_id: str,
    start: Annotated[
        int, Query(gt=-(2**48), lt=2**48, description="A byte; negative counts from the end.")
    ] = 0,
    follow: Annotated[bool, Query(description="Go on until the run ends.")] = False,
) -> Response:
    number = _number(run_id)
    if follow:
        await visit.do(run_reading.get_run, number)
        return StreamingResponse(
            followed_log(visit, number, start), media_type="text/plain", headers=UNBUFFERED
        )
    return PlainTextResponse((await visit.do(run_reading.read_log, number, start)).data)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(visit: Visitor, run_id: str) -> RunView:
    """A run that is under way has its job's `grace` in which to end."""
    return await visit.do(run_control.cancel_run, _number(run_id))


def _number(run_id: str) -> int:
    if not (run_id.isascii() and run_id.isdigit() and len(run_id) < 19):
        raise NotFound(f"there is no run {run_id[:100]!r}; a run's id is a number")
    return int(run_id)
