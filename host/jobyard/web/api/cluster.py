"""The whole: status, hosts, the pause, events, the audit trail, and checks that change nothing."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from jobyard.model.errors import Unavailable
from jobyard.model.tables import Table
from jobyard.operations.cluster import cluster_state, config
from jobyard.operations.cluster.views import HostView, PauseView, StatusView
from jobyard.operations.jobs.views import PreviewView
from jobyard.operations.paging import DEFAULT_LIMIT, LARGEST_LIMIT, offset_page
from jobyard.operations.reports import feed
from jobyard.operations.reports.views import AuditView
from jobyard.operations.views import Page
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.request_context import Visitor
from jobyard.web.streams import event_stream

router = APIRouter(tags=["cluster"])
root_router = APIRouter(tags=["cluster"])


@root_router.get("/healthz")
async def health(request: Request) -> dict[str, str]:
    """200 while scheduling and the database work, else 503."""
    if request.app.state.services.health():
        raise Unavailable("this host cannot schedule; its log says why")  # anyone may ask, so no details
    return {"status": "ok"}


@router.get("/status")
async def status(visit: Visitor) -> StatusView:
    return await visit.do(cluster_state.status)


@router.get("/hosts")
async def list_hosts(visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[HostView]:
    return offset_page(await visit.do(cluster_state.list_hosts), cursor, limit)


@router.delete("/hosts/{name}", status_code=204)
async def forget_host(visit: Visitor, name: str) -> None:
    """For a host that is gone for good. What only its jobyard.toml defined goes with it."""
    await visit.do(cluster_state.forget_host, name)


class PauseBody(Table):
    duration: str | None = Field(
        default=None, alias="for", description='Like "2h". Without it, until resumed.'
    )


@router.post("/pause")
async def pause(visit: Visitor, body: PauseBody | None = None) -> PauseView:
    return await visit.do(cluster_state.pause, body.duration if body else None)


@router.post("/resume")
async def resume(visit: Visitor) -> PauseView:
    return await visit.do(cluster_state.resume)


class PreviewBody(Table):
    schedule: Any = Field(examples=["0 6 * * mon-fri"])
    timezone: str | None = None
    after: str | None = None
    count: int = Field(default=5, ge=1, le=LARGEST_LIMIT)


@router.post("/schedules/preview")
async def preview(visit: Visitor, body: PreviewBody) -> PreviewView:
    return await visit.do(cluster_state.preview, body.schedule, body.timezone, body.after, body.count)


class ConfigBody(Table):
    text: str


@router.post("/config/check", status_code=204)
async def check_config(visit: Visitor, body: ConfigBody) -> None:
    """Says whether this host would take that as its jobyard.toml."""
    await visit.do(config.check_config, body.text)


@router.get("/audit")
async def list_audit(visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[AuditView]:
    """The newest first."""
    return await visit.do(feed.list_audit, cursor, limit)


@router.get(
    "/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}}
)
async def events(visit: Visitor) -> Response:
    """Server-sent events: `run` (a run, as it moves on), `change` (an audit entry) and `ping`."""
    return await event_stream(visit)
