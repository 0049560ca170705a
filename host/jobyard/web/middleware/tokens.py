"""Refuses a request without a valid token, or with too large a body, before the body is read."""

import re
import threading
from dataclasses import dataclass

from anyio import to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobyard.model.accounts import TokenKind
from jobyard.model.errors import JobyardError, TooLarge, Unauthenticated
from jobyard.model.execution import MAX_PAYLOAD
from jobyard.model.units import format_size
from jobyard.operations.accounts.tokens import identify
from jobyard.operations.services import Services
from jobyard.web.error_responses import problem_response, response_for, status_of
from jobyard.web.middleware.headers import with_headers
from jobyard.web.middleware.json_body import check_json
from jobyard.web.request_context import RequestContext

API = "/api/v1"
# These routes check the uploader and then read the body, up to [host] max_archive.
_UPLOAD_PATHS = (f"{API}/plugins", "/plugins")
_RUN_PATH = re.compile(rf"{API}/jobs/[^/]+/runs")
_PAYLOAD_ROOM = 6 * MAX_PAYLOAD  # an escape in JSON takes up to six bytes for one
_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


def needs_token(path: str) -> bool:
    return (path.startswith("/api/") and path != f"{API}/openapi.json") or path.rstrip("/") == "/metrics"


def body_too_large(limit: int) -> str:
    return f"the body is over {format_size(limit)}; make it smaller, or raise [host] max_body"


@dataclass
class TokenMiddleware:
    app: ASGIApp
    services: Services
    closing: threading.Event

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return

        app = self.app
        try:
            receive = await self._checked(scope, receive)
        except JobyardError as error:
            app = response_for(error)
        except HTTPException as error:
            app = problem_response(error.status_code, error.detail)
        except ClientDisconnect:
            return
        await app(scope, receive, with_headers(send, _HEADERS))

    async def _checked(self, scope: Scope, receive: Receive) -> Receive:
        state = scope.setdefault("state", {})
        if needs_token(scope["path"]):
            state["context"] = await self._authenticate(Headers(scope=scope))
        if scope["method"] == "POST" and scope["path"] in _UPLOAD_PATHS:
            return receive
        receive = _reauthenticating(state, self._limited(scope, receive))
        return await _with_checked_json(scope, receive) if "context" in state else receive

    async def _authenticate(self, headers: Headers) -> RequestContext:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated(
                'send "Authorization: Bearer TOKEN"; the admin token is in state/admin.token'
            )
        caller = await to_thread.run_sync(identify, self.services, token)
        return RequestContext(self.services, caller, token, TokenKind.API, self.closing)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        limit = self.services.config.host.max_body
        refusal = body_too_large(limit)
        if scope["method"] == "POST" and _RUN_PATH.fullmatch(scope["path"]):
            limit += _PAYLOAD_ROOM
            refusal += f". A payload may add {format_size(MAX_PAYLOAD)}"
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            raise TooLarge(refusal)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, refusal)  # the one error that FastAPI lets through from here
            return message

        return counting


def _reauthenticating(state: dict[str, RequestContext], receive: Receive) -> Receive:
    """Without this, a request that is held open would keep rights that were revoked."""
    has_body = False

    async def wrapped() -> Message:
        nonlocal has_body
        message = await receive()
        has_body |= bool(message.get("body"))
        is_last = message["type"] == "http.request" and not message.get("more_body")
        if is_last and has_body and "context" in state:  # SessionMiddleware sets it later
            try:
                await state["context"].reauthenticate()
            except JobyardError as error:
                raise HTTPException(status_of(error), str(error)) from None
        return message

    return wrapped


async def _with_checked_json(scope: Scope, receive: Receive) -> Receive:
    """Treats every body as JSON, whatever its Content-Type."""
    MutableHeaders(scope=scope)["content-type"] = "application/json"
    if body := await Request(scope, receive).body():
        await to_thread.run_sync(check_json, body)
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
