"""The network for one delivery attempt, with one deadline for all of it."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jobyard.model.channel import Undeliverable
from jobyard.model.network_policy import NetworkPolicy, check_address
from jobyard.model.units import format_duration

TIMEOUT = 10.0


class TimedOut(Undeliverable):
    pass


class Attempt:
    """The `Transport` that a channel is given. `policy` is None for an admin's notifier."""

    def __init__(self, policy: NetworkPolicy | None = None) -> None:
        self.timeout = TIMEOUT
        self.confined = policy is not None
        self.allowed = policy.allowed if policy else None
        self._policy = policy
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] | None = []

    def run(self, work: Callable[[], object]) -> None:
        """On a thread of its own, since a name lookup or another package's code cannot be interrupted."""
        errors: list[BaseException] = []

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=guarded, name="alert attempt", daemon=True)
        thread.start()
        thread.join(self.timeout)
        timed_out = thread.is_alive()
        self._close_sockets()
        if timed_out or (errors and isinstance(errors[0], TimeoutError)):
            raise TimedOut(f"no complete answer within {format_duration(self.timeout)}")
        if errors:
            raise errors[0]

    def check(self, host: str) -> None:
        if self._policy:
            with suppress(socket.gaierror):  # it may be a name that only a proxy can resolve
                self._resolve(host, 0, socket.SOCK_STREAM, self._policy)

    def connect(self, host: str, port: int, *, udp: bool = False, proxy: bool = False) -> socket.socket:
        kind = socket.SOCK_DGRAM if udp else socket.SOCK_STREAM
        # The addresses that were checked are the ones called, whatever the name resolves to next.
        found = self._resolve(host, port, kind, None if proxy else self._policy)
        if udp:  # UDP reports no failure, and a receiver more likely listens on IPv4
            found.sort(key=lambda entry: entry[0] != socket.AF_INET)
        *others, last = found
        for family, address in others:
            with suppress(OSError):
                return self._open(family, kind, address, self.timeout / len(found))
        return self._open(last[0], kind, last[1], self.timeout)

    def _resolve(
        self, host: str, port: int, kind: int, policy: NetworkPolicy | None
    ) -> list[tuple[int, Any]]:
        if policy:
            policy.check_name(host)
        found = socket.getaddrinfo(host, port, type=kind)
        for *_, address in found if policy else ():
            check_address(str(address[0]))
        return [(family, address) for family, *_, address in found]

    def _open(self, family: int, kind: int, address: Any, timeout: float) -> socket.socket:
        opened = socket.socket(family, kind)
        try:
            opened.settimeout(timeout)
            opened.connect(address)
            opened.settimeout(self.timeout)
            with self._lock:
                if self._sockets is None:
                    raise TimeoutError
                self._sockets.append(opened.dup())  # TLS takes the original over
        except OSError:
            opened.close()
            raise
        return opened

    def _close_sockets(self) -> None:
        with self._lock:
            sockets, self._sockets = self._sockets or [], None
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
