"""Turns a request away before its body is read, if it has no valid token or the body is too large."""

import threading

from anyio import to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobyard.model.errors import JobyardError, TooLarge, Unauthenticated
from jobyard.model.people import TokenKind
from jobyard.model.units import format_size
from jobyard.operations.services import Services
from jobyard.operations.tokens import identify
from jobyard.web.problems import response_for
from jobyard.web.visit import Visit

API = "/api/v1"
# These read their own bodies, after they have checked who is uploading, up to [host] max_archive.
_UPLOADS = (f"{API}/plugins", "/plugins")


def needs_token(path: str) -> bool:
    return (path.startswith("/api/") and path != f"{API}/openapi.json") or path.rstrip("/") == "/metrics"


class Gate:
    def __init__(self, app: ASGIApp, services: Services, closing: threading.Event) -> None:
        self._app = app
        self._services = services
        self._closing = closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        try:
            if needs_token(scope["path"]):
                scope.setdefault("state", {})["visit"] = await self._admit(Headers(scope=scope))
            if (scope["method"], scope["path"]) not in (("POST", path) for path in _UPLOADS):
                receive = self._limited(scope, receive)
        except JobyardError as error:
            await response_for(error)(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("X-Content-Type-Options", "nosniff")
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await self._app(scope, receive, send_guarded)

    async def _admit(self, headers: Headers) -> Visit:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated(
                'send "Authorization: Bearer TOKEN"; the admin token is in state/admin.token'
            )
        caller = await to_thread.run_sync(identify, self._services, token)
        return Visit(self._services, caller, token, TokenKind.API, self._closing)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        limit, headers = self._services.config.host.max_body, MutableHeaders(scope=scope)
        refusal = f"the body is over {format_size(limit)}; make it smaller, or raise [host] max_body"
        if int(headers.get("content-length", 0)) > limit:
            raise TooLarge(refusal)
        if scope["path"].startswith(API):
            headers["content-type"] = "application/json"  # it takes nothing else, whatever curl calls it
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, refusal)
            return message

        return counting
