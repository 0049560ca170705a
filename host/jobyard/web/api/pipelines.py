"""Executions, backfills and the graph of a pipeline."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from jobyard.model.tables import Table
from jobyard.operations.pipelines import backfills, execution_control, execution_reading
from jobyard.operations.pipelines.views import BackfillView, ExecutionView, PipelineView
from jobyard.operations.views import Page
from jobyard.web.api.paging import PagingDep, parse_id
from jobyard.web.exact_json import exact_response
from jobyard.web.request_context import RequestDep

router = APIRouter(tags=["pipelines"])
WithRuns = Annotated[bool, Query(description="False leaves `runs` empty, which is much cheaper.")]


class BackfillBody(Table):
    first: str = Field(alias="from", description="A date or a time, in the job's zone.")
    last: str = Field(alias="to", description="A date includes its whole day, up to now.")
    parallel: int = Field(default=1, description="How many executions run at once.")
    dry_run: bool = Field(default=False, description="Only answer with the times.")


@router.get("/jobs/{job_id}/pipeline")
def get_pipeline(ctx: RequestDep, job_id: str) -> PipelineView:
    return ctx.call(execution_reading.get_pipeline, job_id)


@router.get("/executions", response_model=Page[ExecutionView])
def list_executions(
    ctx: RequestDep,
    paging: PagingDep,
    job: str | None = None,
    backfill: str | None = None,
    runs: WithRuns = True,
) -> Response:
    """The newest first. With `job`, those that it takes part in."""
    page = ctx.call(
        execution_reading.list_executions,
        job=job or None,
        backfill=parse_id(backfill, "backfill") if backfill else None,
        with_runs=runs,
        **paging._asdict(),
    )
    return exact_response(page)


@router.get("/executions/{execution_id}", response_model=ExecutionView)
def get_execution(ctx: RequestDep, execution_id: str, runs: WithRuns = True) -> Response:
    number = parse_id(execution_id, "execution")
    return exact_response(ctx.call(execution_reading.get_execution, number, with_runs=runs))


@router.post("/executions/{execution_id}/cancel", response_model=ExecutionView)
def cancel_execution(ctx: RequestDep, execution_id: str) -> Response:
    """Its `after_end` steps still run."""
    return exact_response(ctx.call(execution_control.cancel_execution, parse_id(execution_id, "execution")))


@router.post("/jobs/{job_id}/backfills", status_code=201)
def begin_backfill(ctx: RequestDep, job_id: str, body: BackfillBody) -> BackfillView:
    return ctx.call(backfills.begin_backfill, job_id, body.first, body.last, body.parallel, body.dry_run)


@router.get("/backfills")
def list_backfills(ctx: RequestDep, paging: PagingDep, job: str | None = None) -> Page[BackfillView]:
    """The newest first."""
    return ctx.call(backfills.list_backfills, job=job or None, **paging._asdict())


@router.get("/backfills/{backfill_id}")
def get_backfill(ctx: RequestDep, backfill_id: str) -> BackfillView:
    return ctx.call(backfills.get_backfill, parse_id(backfill_id, "backfill"))


@router.post("/backfills/{backfill_id}/cancel")
def cancel_backfill(ctx: RequestDep, backfill_id: str) -> BackfillView:
    return ctx.call(backfills.cancel_backfill, parse_id(backfill_id, "backfill"))
