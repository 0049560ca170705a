"""An HTTP session whose answers are bounded in size and time."""

import os
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

from jobyard_web.settings import CallSettings
from jobyard_web.trouble import Code, Trouble


class Session(requests.Session):
    def __init__(self, settings: CallSettings) -> None:
        super().__init__()
        self._settings = settings
        self._deadline = time.monotonic() + settings.timeout.seconds
        self.max_redirects = 10
        self.hooks["response"] += [_refuse_lossy_redirect, self._read_body]

    def request(self, method: Any, url: Any, *args: Any, **kwargs: Any) -> requests.Response:
        kwargs["timeout"] = max(self._deadline - time.monotonic(), 0.001)
        if method != "GET" or self._is_configured(url):  # a WSDL may import schemas from anywhere
            kwargs["headers"] = {**(kwargs.get("headers") or {}), **self._settings.all_headers}
            kwargs["auth"] = self._settings.login
        if self._settings.ca_file:
            # Given with each request, where it wins over REQUESTS_CA_BUNDLE.
            kwargs["verify"] = os.path.expanduser(self._settings.ca_file)
        try:
            return super().request(method, url, *args, **kwargs)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            raise self._explain(public_form(url), error) from None

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        if not self._same_site(response.request.url, prepared_request.url):
            for name in ["Authorization", *self._settings.all_headers]:  # any of them may be a key
                prepared_request.headers.pop(name, None)

    def too_slow(self) -> Trouble:
        site = public_form(self._settings.url or self._settings.wsdl or "")
        return Trouble(f"{site} gave no whole answer within {self._settings.timeout}", Code.SLOW)

    def _is_configured(self, url: str) -> bool:
        return any(
            self._same_site(given, url) for given in (self._settings.url, self._settings.wsdl) if given
        )

    def _same_site(self, first: str, second: str) -> bool:
        return not self.should_strip_auth(first, second)  # type: ignore[no-untyped-call]

    def _read_body(self, response: requests.Response, **_: object) -> None:
        body, limit = bytearray(), self._settings.max_size
        with response:
            while chunk := response.raw.read1(65_536, decode_content=True):
                body += chunk
                if len(body) > limit.bytes:
                    message = f"{public_form(response.url)} sent more than max_size ({limit})"
                    raise Trouble(message, Code.TOO_LARGE)
                if time.monotonic() > self._deadline:
                    raise self.too_slow()
        response._content = bytes(body)

    def _explain(self, site: str, error: BaseException) -> Trouble:
        if isinstance(error, requests.TooManyRedirects):
            return Trouble(f"{site} redirects in a loop, or more than 10 times", Code.REDIRECT)
        if time.monotonic() >= self._deadline:
            return self.too_slow()
        # The innermost error says what happened; those around it repeat the whole URL.
        while error.__context__ and not isinstance(error, ssl.SSLError):
            error = error.__context__
        reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
        return Trouble(f"{site}: {reason}", Code.TLS if isinstance(error, ssl.SSLError) else Code.UNREACHABLE)


def _refuse_lossy_redirect(response: requests.Response, **_: object) -> None:
    """Following one of these turns a POST into a GET, whose success would hide that nothing was done."""
    method = response.request.method
    if response.is_redirect and response.status_code in (301, 302) and method not in ("GET", "HEAD"):
        response.close()
        target = public_form(response.headers["Location"])
        raise Trouble(f"the {method} was redirected to {target}; check the address and login", Code.REDIRECT)


def public_form(url: str) -> str:
    """Without the login and the query, which may hold secrets."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
