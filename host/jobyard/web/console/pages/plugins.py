"""Plugins, their releases and workers, and uploading."""

from contextlib import AsyncExitStack

from anyio import to_thread
from fastapi import APIRouter, Response

from jobyard.operations.jobs.job_search import ROWS
from jobyard.operations.plugins import plugin_reading, releases, uploads
from jobyard.web.api.plugins import upload_with_progress
from jobyard.web.console.pages.people import maintained_groups
from jobyard.web.console.rendering import AtDesk
from jobyard.web.upload_receiver import received_upload

router = APIRouter()


@router.get("/plugins")
def list_plugins(desk: AtDesk, cursor: str = "") -> Response:
    return desk.page(
        "plugins.html",
        plugins=desk.do(plugin_reading.list_plugins, cursor, ROWS),
        cursor=cursor,
        groups=maintained_groups(desk),
        largest=desk.visit.services.config.host.max_archive,
    )


@router.post("/plugins")
async def upload(desk: AtDesk) -> Response:
    async with AsyncExitStack() as stack:
        received = await stack.enter_async_context(received_upload(desk.request, desk.visit))
        if "application/x-ndjson" in desk.request.headers.get("accept", ""):
            return upload_with_progress(desk.visit, received, stack.pop_all())
        view = await desk.visit.do(uploads.upload, received)
    message, then = f"{view.name} {view.version} is live.", f"/plugins/{view.name}"
    return await to_thread.run_sync(lambda: desk.done(message, then, hosts=view.hosts))


@router.get("/plugins/{name}")
def show_plugin(desk: AtDesk, name: str) -> Response:
    plugin = desk.do(plugin_reading.get_plugin, name)
    return desk.page("plugin.html", plugin=plugin, releases=desk.do(releases.list_releases, plugin.name))
