"""Turns a request away before its body is read, if it has no valid token or the body is too large."""

import threading

from anyio import to_thread
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobyard.model.accounts import TokenKind
from jobyard.model.errors import JobyardError, TooLarge, Unauthenticated
from jobyard.model.units import format_size
from jobyard.operations.accounts.tokens import identify
from jobyard.operations.services import Services
from jobyard.web.error_responses import problem_response, response_for, status_of
from jobyard.web.middleware.json_body import check_json
from jobyard.web.request_context import RequestContext

API = "/api/v1"
# These read their own bodies, after they have checked who is uploading, up to [host] max_archive.
_UPLOADS = (f"{API}/plugins", "/plugins")


def needs_token(path: str) -> bool:
    return (path.startswith("/api/") and path != f"{API}/openapi.json") or path.rstrip("/") == "/metrics"


class TokenMiddleware:
    def __init__(self, app: ASGIApp, services: Services, closing: threading.Event) -> None:
        self._app = app
        self._services = services
        self._closing = closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("X-Content-Type-Options", "nosniff")
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        answer = self._app
        try:
            receive = await self._checked(scope, receive)
        except JobyardError as error:
            answer = response_for(error)
        except HTTPException as error:
            answer = problem_response(error.status_code, error.detail)
        except ClientDisconnect:
            return
        await answer(scope, receive, send_guarded)

    async def _checked(self, scope: Scope, receive: Receive) -> Receive:
        state = scope.setdefault("state", {})
        if needs_token(scope["path"]):
            state["visit"] = await self._admit(Headers(scope=scope))
        if scope["method"] == "POST" and scope["path"] in _UPLOADS:
            return receive
        receive = _confirming(state, self._limited(scope, receive))
        return await _with_sound_json(scope, receive) if "visit" in state else receive

    async def _admit(self, headers: Headers) -> RequestContext:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated(
                'send "Authorization: Bearer TOKEN"; the admin token is in state/admin.token'
            )
        caller = await to_thread.run_sync(identify, self._services, token)
        return RequestContext(self._services, caller, token, TokenKind.API, self._closing)

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        limit = self._services.config.host.max_body
        refusal = f"the body is over {format_size(limit)}; make it smaller, or raise [host] max_body"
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


def _confirming(state: dict[str, RequestContext], receive: Receive) -> Receive:
    """Or a request that is held open would keep its rights, however long ago they were revoked."""
    has_body = False

    async def confirming() -> Message:
        nonlocal has_body
        message = await receive()
        has_body |= bool(message.get("body"))
        is_last = message["type"] == "http.request" and not message.get("more_body")
        if is_last and has_body and "visit" in state:  # which the console sets later than the gate
            try:
                await state["visit"].confirm()
            except JobyardError as error:
                raise HTTPException(status_of(error), str(error)) from None
        return message

    return confirming


async def _with_sound_json(scope: Scope, receive: Receive) -> Receive:
    """The API takes nothing but JSON, whatever curl calls it."""
    MutableHeaders(scope=scope)["content-type"] = "application/json"
    if body := await Request(scope, receive).body():
        await to_thread.run_sync(check_json, body)
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
