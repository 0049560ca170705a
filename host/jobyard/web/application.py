"""The ASGI application."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio import to_thread
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from jobyard.operations.services import Services
from jobyard.web import metrics
from jobyard.web.api import add_api
from jobyard.web.console import create_console
from jobyard.web.middleware.tokens import TokenMiddleware

# Uploads and commands wait in a thread, and must not use up those that reads need.
_THREADS = 128
_FOR_PROGRAMS = ("api", "healthz", "metrics")


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield


class _Fork:
    """The console is an application of its own: its errors are pages, and it is no part of the schema."""

    def __init__(self, app: ASGIApp, console: ASGIApp) -> None:
        self._api = app
        self._console = console

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["type"] == "http" and scope["path"][1:].partition("/")[0] not in _FOR_PROGRAMS
        await (self._console if is_page else self._api)(scope, receive, send)


def create_app(services: Services, closing: threading.Event) -> FastAPI:
    # The stock documentation pages would load their scripts from another host.
    app = FastAPI(
        title="jobyard", version=version("jobyard"), docs_url=None, redoc_url=None, lifespan=_lifespan
    )
    app.state.services, app.state.closing = services, closing
    add_api(app)
    app.include_router(metrics.router)
    app.add_middleware(_Fork, console=create_console(services, closing))
    app.add_middleware(TokenMiddleware, services=services, closing=closing)
    return app
