"""Answers that go on: events, and the log of a run."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from anyio import to_thread
from starlette.responses import StreamingResponse

from jobyard.model.errors import JobyardError
from jobyard.operations.reports.feed import Feed
from jobyard.operations.runs.run_reading import read_log
from jobyard.operations.runs.views import RunView
from jobyard.store import Topic
from jobyard.web.request_context import RequestContext

_PING_EVERY = 5.0
UNBUFFERED = {"X-Accel-Buffering": "no"}


async def event_stream(visit: RequestContext) -> StreamingResponse:
    """`run` when a run is queued, starts, reports progress or ends; `change` for each audit entry; `ping`."""
    feed = await to_thread.run_sync(Feed, visit.services)

    async def events() -> AsyncIterator[str]:
        pinged = 0.0
        with suppress(JobyardError):
            async with aclosing(visit.changes(Topic.RUNS, at_most_every=0.1)) as changes:
                async for _ in changes:
                    if time.monotonic() - pinged > _PING_EVERY:
                        pinged = time.monotonic()
                        yield "retry: 1000\nevent: ping\ndata: {}\n\n"
                    if news := await to_thread.run_sync(feed.news, visit.caller):
                        yield "".join(
                            f"event: {'run' if isinstance(item, RunView) else 'change'}\n"
                            f"data: {json.dumps(item.model_dump(mode='json'))}\n\n"
                            for item in news
                        )

    return StreamingResponse(events(), media_type="text/event-stream", headers=UNBUFFERED)


async def followed_log(visit: RequestContext, run_id: int, start: int) -> AsyncIterator[bytes]:
    """Ends with the run, or early if the host stops or the caller may no longer read it."""
    with suppress(JobyardError):
        async with aclosing(visit.changes(Topic.RUNS, at_most_every=0.05)) as changes:
            async for _ in changes:
                data, start, finished = await visit.do(read_log, run_id, start)
                if data:
                    yield data
                if finished:
                    return
