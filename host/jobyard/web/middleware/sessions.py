"""Who gets in. The session and the origin of a form are checked before any body is read."""

import threading
from urllib.parse import urlencode, urlsplit

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jobyard.model.accounts import TokenKind
from jobyard.model.errors import Forbidden, JobyardError, Unauthenticated
from jobyard.operations.accounts.tokens import SESSION_SECONDS, identify
from jobyard.operations.services import Services
from jobyard.web.console.rendering import problem_page
from jobyard.web.error_responses import status_of
from jobyard.web.request_context import RequestContext

STATIC = "/static"
SIGN_IN = "/sign-in"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, a form's Origin would be "null"
    "X-Frame-Options": "DENY",
}
_SIGNED_OUT = "you have been signed out; sign in again in another tab, and then send this again"


class SessionMiddleware:
    def __init__(self, app: ASGIApp, services: Services, closing: threading.Event) -> None:
        self._app = app
        self._services = services
        self._closing = closing

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith(f"{STATIC}/")

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if is_static:
                    headers["Cache-Control"] = "no-cache"
            await send(message)

        refusal = None if is_static else await self._refusal(Request(scope))
        await (refusal or self._app)(scope, receive, send_guarded)

    async def _refusal(self, request: Request) -> Response | None:
        path, is_reading = request.scope["path"], request.method in ("GET", "HEAD")
        try:
            if path != SIGN_IN and not path.startswith("/enter/"):
                token = request.cookies.get(_cookie_name(request), "")
                caller = await to_thread.run_sync(identify, self._services, token, TokenKind.SESSION)
                request.state.visit = RequestContext(
                    self._services, caller, token, TokenKind.SESSION, self._closing
                )
            if not is_reading and not self._is_from_here(request):
                raise Forbidden("this form did not come from the console; open the page, and send it there")
        except Unauthenticated:
            if not is_reading or request.headers.get("accept") == "text/event-stream":
                return problem_page(request, 401, _SIGNED_OUT)
            wanted = f"{path}?{request.query_params}".rstrip("?")
            return RedirectResponse(SIGN_IN + f"?{urlencode({'next': wanted})}" * (wanted != "/"), 303)
        except JobyardError as error:
            return problem_page(request, status_of(error), str(error))
        return None

    def _is_from_here(self, request: Request) -> bool:
        """SameSite does not tell one port from another. These headers do, and no page can set them."""
        if site := request.headers.get("sec-fetch-site"):
            return site == "same-origin"
        if origin := request.headers.get("origin"):
            public = urlsplit(self._services.config.host.url or "").netloc or None
            return origin.partition("://")[2] in (request.headers.get("host"), public)
        return bool(request.scope["path"] == SIGN_IN)  # no browser, and no cookie to misuse


def keep_session(request: Request, response: Response, token: str | None) -> Response:
    """`None` forgets it. The cookie is Lax, so that a link in an alert or a terminal opens signed in."""
    response.set_cookie(
        _cookie_name(request),
        token or "",
        max_age=SESSION_SECONDS if token else 0,
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https" or request.app.state.services.config.host.behind_proxy,
    )
    return response


def _cookie_name(request: Request) -> str:
    """Browsers share cookies among the ports of a machine."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"jobyard_{port}" if port.isascii() and port.isdigit() else "jobyard"
