"""Runs a host as a process: signals, graceful shutdown and systemd notifications."""

import gc
import logging
import os
import queue
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from jobyard.app.host import HostOptions, RunningHost, running
from jobyard.model.errors import JobyardError
from jobyard.model.units import format_duration

log = logging.getLogger("jobyard.host")

_WATCHDOG_INTERVAL = 1.0
# So that a thread which renders a page soon releases the GIL to the engine.
_SWITCH_INTERVAL = 0.001

_StopRequests = queue.SimpleQueue[JobyardError | None]  # a fatal error, or None for a signal


def serve(options: HostOptions, on_ready: Callable[[RunningHost], None]) -> None:
    """Returns after a graceful shutdown. Call it on the main thread."""
    stops = _StopRequests()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stops.put(None))
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: stops.put(None))
    sys.setswitchinterval(_SWITCH_INTERVAL)
    with running(options) as host:
        # A full collection of all that was imported would hold up a pass.
        gc.freeze()
        gc.set_threshold(20_000)
        host.engine.on_displaced = stops.put
        on_ready(host)
        _notify_systemd("READY=1")
        fatal = _wait_for_stop(host, stops)
        _notify_systemd("STOPPING=1")
        _drain(host, stops)
    if fatal:
        raise fatal


def _wait_for_stop(host: RunningHost, stops: _StopRequests) -> JobyardError | None:
    while True:
        try:
            return stops.get(timeout=_WATCHDOG_INTERVAL)
        except queue.Empty:
            # A restart cures a stuck engine, but not an unreachable database.
            if host.engine.is_responsive():
                _notify_systemd("WATCHDOG=1")


def _drain(host: RunningHost, stops: _StopRequests) -> None:
    engine, grace = host.engine, host.services.config.host.shutdown_grace
    deadline = time.monotonic() + grace
    engine.drain()
    if engine.wait_until_idle(0.2):
        return
    log.info("waiting up to %s for the runs under way; stop it again to cancel them", format_duration(grace))
    while time.monotonic() < deadline and stops.empty():
        _notify_systemd("WATCHDOG=1")
        if engine.wait_until_idle(0.1):
            return
    with suppress(queue.Empty):
        stops.get_nowait()
    engine.cancel_all("the host was shut down")
    while not engine.wait_until_idle(0.1) and stops.empty() and engine.health() is None:
        _notify_systemd("WATCHDOG=1")


def _notify_systemd(message: str) -> None:
    if sys.platform == "linux" and (address := os.environ.get("NOTIFY_SOCKET")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
