"""The overview, what acts on the whole, and the stream that keeps pages live."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from jobyard.model.errors import JobyardError
from jobyard.operations.cluster import cluster_state
from jobyard.operations.jobs.job_search import ROWS
from jobyard.operations.reports import feed
from jobyard.operations.reports.change_feed import ChangeFeed
from jobyard.operations.reports.overview import overview
from jobyard.operations.reports.timeline import SPANS
from jobyard.store import Topic
from jobyard.web.console.forms import Field, Form, Section, Sent, blaming
from jobyard.web.console.rendering import AtDesk
from jobyard.web.request_context import Visitor
from jobyard.web.streams import UNBUFFERED

router = APIRouter()


@router.get("/")
def home(desk: AtDesk, span: str = "24h") -> Response:
    span = span if span in SPANS else "24h"
    return desk.page("overview.html", view=desk.do(overview, SPANS[span]), spans=SPANS, chosen=span)


@router.get("/pulse")
async def pulse(visit: Visitor) -> Response:
    """A beat at least every other second, so that silence means a lost connection."""

    async def beats() -> AsyncIterator[str]:
        taker = ChangeFeed()
        with suppress(JobyardError):
            async with aclosing(visit.changes(Topic.RUNS, at_most_every=0.5)) as changes:
                async for _ in changes:
                    yield f"data: {json.dumps((await visit.do(taker.take))._asdict())}\n\n"

    return StreamingResponse(beats(), media_type="text/event-stream", headers=UNBUFFERED)


@router.get("/pause")
def pause_form(desk: AtDesk) -> Response:
    desk.caller.require_admin("pause scheduling")
    length = Field("for", "For how long", "Like 30m or 2h.", placeholder="Until it is resumed")
    intro = (
        "No job starts by its schedule, on any host. Runs under way finish, and Run now still works. "
        "Times that fall into the pause count as missed."
    )
    form = Form("Pause scheduling", "/pause", "Pause", [Section("", [length])], "/", intro)
    return desk.page("form.html", form=form)


@router.post("/pause")
def pause(desk: AtDesk, typed: Sent) -> Response:
    with blaming("for"):
        desk.do(cluster_state.pause, typed.text("for").strip() or None)
    return desk.done("", "/")


@router.post("/resume")
def resume(desk: AtDesk) -> Response:
    desk.do(cluster_state.resume)
    return desk.done("Scheduling has resumed.")


@router.post("/hosts/{name}/forget")
def forget_host(desk: AtDesk, name: str) -> Response:
    desk.do(cluster_state.forget_host, name)
    return desk.done(f"Forgot {name}.")


@router.get("/audit")
def audit(desk: AtDesk, cursor: str = "") -> Response:
    return desk.page("audit.html", entries=desk.do(feed.list_audit, cursor, ROWS), cursor=cursor)
