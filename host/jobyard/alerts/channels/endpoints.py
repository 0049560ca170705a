"""Parses server addresses, and explains network errors."""

import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from jobyard.model.channel import Undeliverable


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int | None


def parse_endpoint(text: object, schemes: tuple[str, ...], example: str) -> Endpoint:
    """Reads `host`, `host:port` or `scheme://host:port`."""
    written = str(text).strip()
    try:
        parts = urlsplit(written if "://" in written else f"//{written}")
        extra = parts.username or parts.path.strip("/") or parts.query or len(written.split()) > 1
        if isinstance(text, str) and parts.hostname and parts.scheme in ("", *schemes) and not extra:
            return Endpoint(parts.scheme, parts.hostname, parts.port)
    except ValueError:
        pass
    raise ValueError(f'must be a host and port, like "{example}"')


def unreachable(host: str, error: BaseException) -> Undeliverable:
    """Uses only the root cause, since the exceptions around it quote whole URLs."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return Undeliverable(
            f"the certificate of {host} is not trusted ({error.verify_message}); "
            "renew it, or add its authority to this machine's"
        )
    if isinstance(error, TimeoutError):
        return Undeliverable(f"{host} did not answer in time")
    cause = (error.strerror or str(error)) if isinstance(error, OSError) else type(error).__name__
    return Undeliverable(f"cannot reach {host}: {cause}")
