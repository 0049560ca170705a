"""Plugins, their releases, and commands."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from jobyard.model.errors import JobyardError
from jobyard.model.tables import AnyCase, OneOrMany, Table
from jobyard.operations.paging import DEFAULT_LIMIT, LARGEST_LIMIT, offset_page
from jobyard.operations.plugins import commands, plugin_reading, releases, uploads
from jobyard.operations.plugins.commands import Action, CommandRequest
from jobyard.operations.plugins.views import CommandView, PluginView, ReleaseView, UploadView
from jobyard.operations.views import Page
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.error_responses import problem, status_of
from jobyard.web.request_context import RequestContext, Visitor
from jobyard.web.streams import UNBUFFERED
from jobyard.web.upload_receiver import FIELDS, received_upload

router = APIRouter(tags=["plugins"])

_LINES = "application/x-ndjson"
_FORM = {
    "type": "object",
    "required": ["file"],
    "properties": {"file": {"type": "string", "format": "binary"}}
    | {name: {"type": "string"} for name in FIELDS},
}


@router.post(
    "/plugins",
    status_code=201,
    response_model=UploadView,
    responses={200: {"model": UploadView, "description": "These bytes were live already"}},
    openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}},
)
async def upload(request: Request, response: Response, visit: Visitor) -> UploadView | Response:
    """Answers once the release is live.

    With `Accept: application/x-ndjson`, the answer is a line `{"progress": text}` for each step, and then
    `{"plugin": …}` or `{"problem": …}`.
    """
    async with AsyncExitStack() as stack:
        received = await stack.enter_async_context(received_upload(request, visit))
        if _LINES in request.headers.get("accept", ""):
            return upload_with_progress(visit, received, stack.pop_all())
        view = await visit.do(uploads.upload, received)
    response.status_code = 200 if view.unchanged else 201
    return view


_under_way: set[asyncio.Task[None]] = set()


def upload_with_progress(
    visit: RequestContext, received: uploads.UploadRequest, cleanup: AsyncExitStack
) -> Response:
    """The upload goes on to its end even if the client leaves."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[dict[str, object] | None] = asyncio.Queue()

    def progress(text: str) -> None:
        loop.call_soon_threadsafe(lambda: lines.put_nowait({"progress": text}))

    async def work() -> None:
        try:
            async with cleanup:
                view = await visit.do(uploads.upload, received, progress)
            lines.put_nowait({"plugin": view.model_dump(mode="json")})
        except JobyardError as error:
            lines.put_nowait({"problem": problem(status_of(error), str(error), error.path)})
        finally:
            lines.put_nowait(None)

    async def stream() -> AsyncIterator[str]:
        while line := await lines.get():
            yield json.dumps(line) + "\n"

    _under_way.add(task := loop.create_task(work()))
    task.add_done_callback(_under_way.discard)
    return StreamingResponse(stream(), media_type=_LINES, headers=UNBUFFERED)


@router.get("/plugins")
async def list_plugins(
    visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[PluginView]:
    return await visit.do(plugin_reading.list_plugins, cursor, limit)


@router.get("/plugins/{name}")
async def get_plugin(visit: Visitor, name: str) -> PluginView:
    return await visit.do(plugin_reading.get_plugin, name)


@router.get("/plugins/{name}/releases")
async def list_releases(
    visit: Visitor, name: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[ReleaseView]:
    """The latest upload first."""
    return offset_page(await visit.do(releases.list_releases, name), cursor, limit)


class CommandBody(Table):
    action: Annotated[Action, AnyCase]
    targets: Annotated[list[Annotated[str, Field(max_length=256)]], OneOrMany] = Field(
        default=[], max_length=LARGEST_LIMIT, description='Plugins, jobs or globs. "*" is all of them.'
    )
    now: bool = Field(default=False, description="Cancel the runs that are under way.")
    group: str | None = Field(default=None, description="Only what belongs to this group.")
    to: str | None = Field(default=None, description="For a rollback: a version, or a release's id.")


@router.post("/commands")
async def run_command(visit: Visitor, body: CommandBody) -> CommandView:
    """Answers once every live host has applied it, or names those that have not."""
    return await visit.do(commands.run_command, CommandRequest(**dict(body)))
