"""The ZeroMQ socket that workers connect to, and its private folder."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import zmq

from jobyard.workers.event_loop import EventLoop, call_safely
from jobyard_runner.protocol import MAX_FRAME

_MAX_TEMP_PATH = 60  # a socket's whole path has to fit in 107 bytes
_MAX_READ_COUNT = 256
# Plain integers: arithmetic on pyzmq's enumerations costs more than the calls themselves.
_EVENTS, _READABLE, _NOW, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.DONTWAIT), int(zmq.SNDMORE)


class WorkerSocket:
    def __init__(self, loop: EventLoop, tag: str, over_tcp: bool) -> None:
        self._prefix = f"jobyard-{tag}-"
        self.listeners: dict[bytes, Callable[[bytes], None]] = {}  # by identity
        self.folders: list[Path] = []
        self.address = ""
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.maxmsgsize = MAX_FRAME
        self._socket.rcvhwm = 64
        self._socket.backlog = 1024
        self._public_key: bytes | None = None
        if over_tcp:
            self._public_key, self._socket.curve_secretkey = zmq.curve_keypair()
            self._socket.curve_server = True
            self.address = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"
        loop.watch(self._socket.fileno(), lambda: None)

    @property
    def folder(self) -> Path:
        return self.folders[-1]

    def is_intact(self) -> bool:
        """Cleaners of temporary files delete sockets too."""
        if not self.folders:
            return False
        return os.path.exists(self.folder if self._public_key else self.address.removeprefix("ipc://"))

    def remove_old_folders(self) -> None:
        for folder in self._parent().glob(f"{self._prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _parent(self) -> Path:
        parent = tempfile.gettempdir()
        too_long = not self._public_key and len(os.fsencode(parent)) > _MAX_TEMP_PATH
        return Path("/tmp" if os.name == "posix" and (too_long or not os.path.isdir(parent)) else parent)

    def move_to_new_folder(self) -> None:
        """Workers that are connected stay connected."""
        self.folders.append(Path(tempfile.mkdtemp(prefix=self._prefix, dir=self._parent())))
        if not self._public_key:
            self.address = f"ipc://{self.folder}/socket"
            self._socket.bind(self.address)

    def new_credentials(self) -> tuple[str, list[str] | None]:
        """An identity, and CURVE keys for TCP, to which any local user can connect."""
        keys = (
            [key.decode() for key in (self._public_key, *zmq.curve_keypair())] if self._public_key else None
        )
        return secrets.token_hex(16), keys

    def send(self, identity: bytes, message: bytes) -> None:
        """A message to a worker that has died is dropped; the supervisor reports its exit."""
        self._socket.send(identity, _NOW | _MORE)
        self._socket.send(message, _NOW)

    def has_messages(self) -> bool:
        """Call this before each wait. ZeroMQ's descriptor may stay silent about a message that came during a send."""
        return bool(self._socket.get(_EVENTS) & _READABLE)  # type: ignore[operator]

    def deliver(self) -> None:
        for _ in range(_MAX_READ_COUNT):
            if not self.has_messages():
                return
            identity = self._socket.recv(_NOW)
            frame = self._socket.recv(_NOW, copy=False)
            message = b"" if frame.more else frame.bytes  # no valid message has a second frame
            while frame.more:
                frame = self._socket.recv(_NOW, copy=False)
            if listener := self.listeners.get(identity):
                call_safely(lambda: listener(message))  # noqa: B023

    def close(self) -> None:
        self._socket.close()
        self._context.term()
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
