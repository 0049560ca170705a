"""Webhooks: an alert as JSON, in a POST."""

import json
import re
import socket
import ssl
from http.client import responses
from typing import Annotated, Any
from urllib.parse import urlsplit

import requests
from pydantic import AfterValidator
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url

from jobyard.alerts.channels.network import unreachable
from jobyard.model.alert import Alert
from jobyard.model.channel import Transport, Undeliverable
from jobyard.model.tables import Table

# Retrying cannot help after these statuses.
_FINAL_STATUSES = (400, 410, 413, 422)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class _TransportAdapter(HTTPAdapter):
    """Lets the transport open each socket, so that its deadline and its checks hold."""

    def __init__(self, transport: Transport) -> None:
        super().__init__()
        self._transport = transport

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        transport = self._transport

        def connect(connection: Any) -> socket.socket:
            return transport.connect(connection.host, connection.port, proxy=connection.proxy is not None)

        pool.ConnectionCls = type("Connection", (type(pool).ConnectionCls,), {"_new_conn": connect})
        return pool


def _host(url: str) -> str:
    """As requests will read it, which for odd URLs is not how urllib does."""
    return urlsplit(requests.Request("GET", url).prepare().url or "").hostname or ""


def call(
    method: str, url: str, transport: Transport, *, follow_redirects: bool = False, **request: Any
) -> None:
    """The answer's body is never read: it could be endless, or something that a team should not see."""
    try:
        host = _host(url)
    except ValueError:
        raise Undeliverable("the URL cannot be read; check it") from None
    user, password = get_auth_from_url(url)
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, _TransportAdapter(transport))
        # With no `auth` at all, requests would send the credentials in this account's ~/.netrc.
        session.auth = (user.encode(), password.encode()) if user or password else lambda request: request  # type: ignore[assignment]
        session.verify = ssl.get_default_verify_paths().cafile or True  # the same authorities as for mail
        if not follow_redirects:
            session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
        try:
            with session.request(method, url, timeout=transport.timeout, stream=True, **request) as reply:
                status = reply.status_code
        except (OSError, ValueError) as error:
            raise unreachable(host, error) from None
    if not 200 <= status < 300:
        fix = "; redirects are not followed, so set url to the final address" if 300 <= status < 400 else ""
        answer = f"{status} {responses.get(status, '')}".strip()
        raise Undeliverable(f"{host} answered {answer}{fix}", retry=status not in _FINAL_STATUSES)


def _web_url(written: str) -> str:
    url = written.strip()
    try:
        if url.lower().startswith(("http://", "https://")) and _host(url):
            return url
    except ValueError:
        pass
    raise ValueError("must be a URL that starts with http:// or https://")


def _headers(written: dict[str, str]) -> dict[str, str]:
    headers = {name.strip(): value.strip() for name, value in written.items()}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ValueError(f"{name[:100]!r} cannot be sent; use one line of ASCII for its name and value")
    return headers


class Webhook(Table):
    url: Annotated[str, AfterValidator(_web_url)]
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = {}

    def check_for_team(self) -> list[str]:
        return [_host(self.url)]

    def send(self, alert: Alert, transport: Transport) -> None:
        headers = {"Content-Type": "application/json", "User-Agent": "jobyard", "Idempotency-Key": alert.id}
        body = json.dumps(alert.fields()).encode()
        call("POST", self.url, transport, data=body, headers=headers | self.headers)
