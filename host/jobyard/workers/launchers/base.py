"""Starts worker processes, and keeps a keeper process running to watch over them."""

import contextlib
import itertools
import json
import secrets
import subprocess
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from jobyard.workers.event_loop import EventLoop, log
from jobyard_runner.process_tree import kill_marked
from jobyard_runner.protocol import Hello


class Tended(Protocol):
    """What a launcher tells of one process."""

    def on_spawned(self, pid: int) -> None: ...
    def on_usage(self, run_id: int, memory: int, cpu: float) -> None: ...
    def on_exited(self, code: int | None, reason: str | None) -> None: ...


@dataclass(frozen=True)
class Launched:
    name: str
    output: int  # descriptors, which the caller closes
    journal: int
    journal_start: int  # past the hello


class Launcher(ABC):
    """Used on the fleet's thread alone."""

    confinement: str
    confinement_obstacle: str | None
    can_batch: bool  # whether a worker can tell how much of its output is unread

    def __init__(self, loop: EventLoop, tag: str) -> None:
        """`tag` marks all that is started for one home."""
        self._tag = tag
        self._loop = loop
        self._tended: dict[str, Tended] = {}
        self._numbers = itertools.count(1)
        self._token = ""
        self._keeper: subprocess.Popen[bytes] | None = None
        self._listener: threading.Thread | None = None
        self._standing_orders: dict[object, tuple[object, ...]] = {}

    @abstractmethod
    def _start_keeper(self) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def _send(self, message: tuple[object, ...]) -> None: ...

    @abstractmethod
    def _hang_up(self, keeper: subprocess.Popen[bytes]) -> None: ...

    @abstractmethod
    def _spawn(self, name: str, hello: Hello, folder: Path) -> Launched: ...

    @abstractmethod
    def signal(self, name: str, number: int) -> None: ...

    def release(self, name: str) -> None:
        """The process has exited, and its descriptors are closed."""
        self._tended.pop(name, None)

    def _kill(self, keeper: subprocess.Popen[bytes]) -> None:
        keeper.kill()

    def _reap(self, pids: list[int]) -> None:  # noqa: B027
        """Orphans of a dead keeper, which are the host's to reap when it is process 1."""

    def start(self) -> None:
        if self._keeper:
            return
        self._token = self._tag + secrets.token_hex(8)
        self._keeper = self._start_keeper()
        self._listener = threading.Thread(
            target=self._listen, args=(self._keeper, self._token), name="jobyard-keeper", daemon=True
        )
        self._listener.start()
        for message in self._standing_orders.values():
            self.tell(*message)

    def launch(self, hello: Hello, folder: Path, tended: Tended) -> Launched:
        self.start()
        launched = self._spawn(f"{self._token}.{next(self._numbers)}.", hello, folder)
        self._tended[launched.name] = tended
        return launched

    def tell(self, *message: object) -> None:
        if self._keeper:
            try:
                self._send(message)
            except ConnectionError:
                pass  # it has died, as its listener is about to find. Its guard must be left to clean up.
            except OSError:
                self._kill(self._keeper)  # it is stuck

    def tell_every_keeper(self, subject: object, *message: object) -> None:
        self._standing_orders[subject] = message
        self.tell(*message)

    def _listen(self, keeper: subprocess.Popen[bytes], token: str) -> None:
        assert keeper.stdout
        workers: dict[str, int] = {}
        with keeper.stdout:
            for line in keeper.stdout:
                with contextlib.suppress(ValueError):
                    kind, name, *arguments = json.loads(line)
                    if kind == "spawned":
                        workers[name] = arguments[0]
                    elif kind == "exited":
                        workers.pop(name, None)
                    self._loop.post(partial(self._pass_on, kind, name, arguments))
        if keeper.wait() != 0:
            self._reap([keeper.pid, *workers.values(), *kill_marked(token)])
        self._loop.post(partial(self._lose_keeper, keeper))

    def _pass_on(self, kind: str, name: str, arguments: list[object]) -> None:
        if tended := self._tended.get(name):
            getattr(tended, f"on_{kind}")(*arguments)

    def _lose_keeper(self, keeper: subprocess.Popen[bytes]) -> None:
        if keeper is not self._keeper:
            return
        log.warning("the process that keeps the workers ended with code %s", keeper.returncode)
        self._keeper = None
        self._hang_up(keeper)
        for tended in list(self._tended.values()):
            tended.on_exited(None, "keeper")

    def close(self) -> None:
        """The keeper kills whatever is left, as it would if the host had died."""
        keeper, self._keeper = self._keeper, None
        if keeper and self._listener:
            self._hang_up(keeper)
            self._listener.join(5)
            self._kill(keeper)
            self._listener.join(5)
        for tended in list(self._tended.values()):
            tended.on_exited(None, "keeper")


def write_hello(journal: int, hello: Hello) -> int:
    with open(journal, "ab", closefd=False) as file:
        return file.write(json.dumps(hello, default=vars).encode() + b"\n")
