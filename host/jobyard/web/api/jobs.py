"""Jobs."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.responses import JSONResponse
from pydantic import Field

from jobyard.model.errors import Refused
from jobyard.model.job_spec import JobSpec
from jobyard.model.tables import Table, fold_keys
from jobyard.operations.jobs import job_editing, job_reading, job_state
from jobyard.operations.jobs.views import JobDetail, JobView, StateView, TemplateView
from jobyard.operations.paging import DEFAULT_LIMIT, offset_page
from jobyard.operations.reports import stats
from jobyard.operations.reports.views import StatsView
from jobyard.operations.views import Page
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.request_context import Visitor

router = APIRouter(tags=["jobs"])

_KEYS = ", ".join(key for key in JobSpec.known_keys() if key not in ("class", "template"))
_NEW = {"id": "homepage", "uses": "checks.file", "schedule": "@every 1m", "settings": {"path": "report.csv"}}
Runs = Annotated[int, Query(ge=1, le=10_000, description="How many of the latest runs to look at.")]


@router.get("/jobs")
async def list_jobs(
    visit: Visitor,
    plugin: str | None = None,
    group: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[JobView]:
    return await visit.do(job_reading.list_jobs, plugin=plugin, group=group, cursor=cursor, limit=limit)


@router.post("/jobs", status_code=201)
async def create_job(
    visit: Visitor,
    body: Annotated[dict[str, Any], Body(description=f"id, and any of: {_KEYS}.", examples=[_NEW])],
) -> JobDetail:
    keys = fold_keys(body)
    if not isinstance(job_id := keys.pop("id", None), str):
        raise Refused('give the job a name, like "id": "homepage"', path=("id",))
    return await visit.do(job_editing.create_job, job_id, keys)


@router.get("/jobs/{job_id}")
async def get_job(visit: Visitor, job_id: str) -> JobDetail:
    return await visit.do(job_reading.get_job, job_id)


@router.patch("/jobs/{job_id}")
async def edit_job(
    visit: Visitor,
    job_id: str,
    body: Annotated[dict[str, Any], Body(description=f"Any of: {_KEYS}.", examples=[{"timeout": "2h"}])],
) -> JobDetail:
    """Key by key, and setting by setting. `null` undoes an earlier change."""
    return await visit.do(job_editing.edit_job, job_id, body)


@router.delete("/jobs/{job_id}", status_code=204)
async def delete_job(visit: Visitor, job_id: str) -> None:
    await visit.do(job_editing.delete_job, job_id)


class _EscapedJson(JSONResponse):
    """A job may remember a file name that is not UTF-8, which only an escape can carry."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


@router.get("/jobs/{job_id}/state", response_class=_EscapedJson)
async def get_state(
    visit: Visitor, job_id: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[StateView]:
    """`ctx.state`, for each shard and host that has one."""
    return offset_page(await visit.do(job_state.get_state, job_id), cursor, limit)


class StateBody(Table):
    state: dict[str, Any]
    shard: int = 0
    host: str | None = Field(default=None, description='For a job with hosts = "all".')


@router.put("/jobs/{job_id}/state", status_code=204)
async def set_state(visit: Visitor, job_id: str, body: StateBody) -> None:
    await visit.do(job_state.set_state, job_id, body.state, body.shard, body.host or "")


@router.delete("/jobs/{job_id}/state", status_code=204)
async def clear_state(visit: Visitor, job_id: str) -> None:
    await visit.do(job_state.set_state, job_id, None)


@router.get("/jobs/{job_id}/stats")
async def job_stats(visit: Visitor, job_id: str, runs: Runs = stats.DEFAULT_RUNS) -> StatsView:
    return await visit.do(stats.job_stats, job_id, runs)


@router.get("/stats")
async def list_stats(
    visit: Visitor, runs: Runs = stats.DEFAULT_RUNS, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[StatsView]:
    return await visit.do(stats.list_stats, runs, cursor, limit)


@router.get("/templates")
async def list_templates(
    visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[TemplateView]:
    """All that a new job can name in `uses`."""
    return offset_page(await visit.do(job_reading.list_templates), cursor, limit)


@router.get("/templates/{template_id}")
async def get_template(visit: Visitor, template_id: str) -> TemplateView:
    return await visit.do(job_reading.get_template, template_id)
