"""A worker's connection to the host: a socket, and the journal, which survives a crash."""

import json
import os
import threading
import time
from typing import Any

import zmq

from jobyard_runner.protocol import ANSWER_PREFIX, MAX_PROGRESS_LENGTH, Handshake, encode

_PROGRESS_INTERVAL = 0.1
_POLL_MILLISECONDS = 50


def read_handshake(journal: int) -> Handshake:
    with open(journal, "rb", closefd=False) as file:
        file.seek(0)
        return Handshake.parse(file.readline())


class HostConnection:
    def __init__(self, handshake: Handshake, journal: int) -> None:
        self.recorded = 0
        self._journal = journal
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a job may use the socket from any thread, or a signal handler
        self._asked = 0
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
        while (message := self._socket.recv()).startswith(ANSWER_PREFIX):
            pass  # its run stopped waiting for it
        return json.loads(message)

    def has_message(self, within: float) -> bool:
        return bool(self._socket.poll(round(within * 1000)))

    def check_can_ask(self, run_id: int) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "a child process cannot attach or fetch files; do that in the run's own process"
            )
        if run_id != self._run_id:
            raise RuntimeError(f"run {run_id} has ended, so its context can no longer attach or fetch files")

    def ask(self, run_id: int, request: list[object], data: bytes) -> tuple[str, bytes]:
        """Waits for the outcome and its bytes, while the run lasts. One thread at a time may call it."""
        with self._lock:
            self.check_can_ask(run_id)
            self._asked += 1
            self._socket.send(encode(["ask", self._asked, run_id, request]) + b"\n" + data)
        while True:
            with self._lock:
                self.check_can_ask(run_id)
                if self._socket.poll(_POLL_MILLISECONDS):
                    header, _, answer = self._socket.recv().partition(b"\n")
                    _, asked, outcome = json.loads(header)
                    if asked == self._asked:
                        return outcome, answer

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

    def begin_run(self, run_id: int) -> None:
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

    def end_run(self) -> None:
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
