"""The listening socket, and the web server's thread."""

import base64
import errno
import hashlib
import ipaddress
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import Any, Self

import uvicorn

from jobyard.model.config import HostSettings
from jobyard.model.errors import Refused, Unavailable
from jobyard.operations.services import Services
from jobyard.web.application import create_app


class Server:
    """Binds its port at once, so that a host that cannot get it stops before doing anything."""

    def __init__(self, bind: str, port: int) -> None:
        try:
            family, _, _, _, address = socket.getaddrinfo(bind, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(address, family=family, backlog=1024)
        except (OSError, OverflowError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise Refused(
                    f"port {port} is taken; stop what uses it, or choose another with --port"
                ) from None
            raise Refused(f"cannot listen on {bind}, port {port}: {error}; check --bind and --port") from None
        # Connections inherit it; without it, a reply in two writes waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._address = ipaddress.ip_address(self._socket.getsockname()[0])
        self._options: dict[str, Any] = {}
        self._closing = threading.Event()
        self._running: tuple[uvicorn.Server, threading.Thread] | None = None
        self.client_hints: dict[str, str] = {}

    @property
    def url(self) -> str:
        scheme = "https" if "ssl_certfile" in self._options else "http"
        host = "127.0.0.1" if self._address.version == 4 else "::1"
        host = host if self._address.is_unspecified else str(self._address)
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def secure(self, settings: HostSettings, home: Path) -> None:
        if settings.tls_cert or settings.tls_key:
            self._use_tls(settings, home)
        elif not (self._address.is_loopback or settings.behind_proxy):
            raise Refused(
                f"listening on {self._address} would send tokens over the network in clear text; in [host] of "
                "jobyard.toml, set tls_cert and tls_key, or behind_proxy = true if a proxy does TLS for it"
            )
        self._options |= {"proxy_headers": settings.behind_proxy, "forwarded_allow_ips": "*"}

    def serve(self, services: Services) -> None:
        config = uvicorn.Config(
            create_app(services, self._closing),
            log_config=None,
            access_log=False,
            server_header=False,
            loop="asyncio",
            ws="none",
            timeout_graceful_shutdown=2,
            **self._options,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([self._socket],), name="web", daemon=True)
        self._running = server, thread
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise Unavailable("the web server did not start; see the log above")
            time.sleep(0.005)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.set()
        if self._running:
            self._running[0].should_exit = True
            self._running[1].join(5)
        self._socket.close()

    def _use_tls(self, settings: HostSettings, home: Path) -> None:
        if not (settings.tls_cert and settings.tls_key):
            raise Refused("TLS takes both tls_cert and tls_key; set the other in [host] of jobyard.toml")
        cert, key = home / settings.tls_cert, home / settings.tls_key
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        except OSError as error:
            raise Refused(
                f"tls_cert and tls_key cannot be used: {error}; they must be a matching pair of PEM files, "
                f"the key without a passphrase ({cert}, {key})"
            ) from None
        self._options |= {"ssl_certfile": cert, "ssl_keyfile": key}
        first = cert.read_text("ascii", "replace").partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0]
        # A client in this home pins the certificate, so the name on it does not matter.
        self.client_hints["certificate_sha256"] = hashlib.sha256(base64.b64decode(first)).hexdigest()
