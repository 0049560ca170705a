"""A worker's connection to the host: a socket, and the journal, which survives a crash."""

import json
import os
import threading
import time
from typing import Any

import zmq

from jobyard_runner.protocol import MAX_PROGRESS_LENGTH, Handshake, encode

_PROGRESS_INTERVAL = 0.1


def read_handshake(journal: int) -> Handshake:
    with open(journal, "rb", closefd=False) as file:
        file.seek(0)
        return Handshake.parse(file.readline())


class HostConnection:
    def __init__(self, handshake: Handshake, journal: int) -> None:
        self.recorded = 0
        self._journal = journal
        self._pid = os.getpid()
        self._lock = threading.Lock()  # a job may report progress from any thread
        self._socket = zmq.Context().socket(zmq.DEALER)
        self._socket.routing_id = handshake.identity.encode()
        if handshake.curve:
            host_key, public_key, secret_key = (key.encode() for key in handshake.curve)
            self._socket.curve_serverkey = host_key
            self._socket.curve_publickey = public_key
            self._socket.curve_secretkey = secret_key
        self._socket.connect(handshake.address)
        self._run_id: int | None = None
        self._progress_due = 0.0
        self._held_progress = b""
        self._timer: threading.Timer | None = None

    def receive(self) -> Any:
        return json.loads(self._socket.recv())

    def send(self, message: bytes) -> None:
        with self._lock:
            self._socket.send(message)

    def record(self, line: bytes) -> None:
        self.recorded += len(line)
        while line:
            line = line[os.write(self._journal, line) :]

    def exit_if_forked(self, code: int) -> None:
        """A forked child that returns from plugin code must not report as the worker."""
        if os.getpid() != self._pid:
            os._exit(code)

    def begin_progress(self, run_id: int) -> None:
        self._run_id = run_id
        self._progress_due = 0.0

    def progress(self, run_id: int, fraction: float, message: str) -> None:
        """Sends a few reports a second, and always the latest."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            if run_id != self._run_id:
                return
            self._held_progress = encode(["progress", run_id, fraction, message[: MAX_PROGRESS_LENGTH + 1]])
            if self._timer:
                return
            if (pause := self._progress_due - time.monotonic()) > 0:
                self._timer = threading.Timer(pause, self._send_progress)
                self._timer.start()
                return
        self._send_progress()

    def end_progress(self) -> None:
        self._run_id = None
        if timer := self._timer:
            timer.cancel()
            timer.join()
            self._send_progress()

    def _send_progress(self) -> None:
        with self._lock:
            if self._held_progress:
                self._socket.send(self._held_progress)
            self._held_progress, self._timer = b"", None
            self._progress_due = time.monotonic() + _PROGRESS_INTERVAL
