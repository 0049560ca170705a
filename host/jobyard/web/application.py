"""The ASGI application."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio import to_thread
from fastapi import FastAPI

from jobyard.operations.services import Services
from jobyard.web.api import add_api
from jobyard.web.gate import Gate

# Uploads and commands wait in a thread, and must not use up those that reads need.
_THREADS = 128


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield


def create_app(services: Services, closing: threading.Event) -> FastAPI:
    # The stock documentation pages would load their scripts from another host.
    app = FastAPI(
        title="jobyard", version=version("jobyard"), docs_url=None, redoc_url=None, lifespan=_lifespan
    )
    app.state.services, app.state.closing = services, closing
    add_api(app)
    app.add_middleware(Gate, services=services, closing=closing)
    return app
