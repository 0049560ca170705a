"""One worker process: its descriptors, its messages and its end, whatever it is doing."""

import json
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from time import monotonic
from typing import Any

from jobyard.model.run_request import PoolSpec
from jobyard.workers.event_loop import Action, Alarm
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.output import validation
from jobyard.workers.output.pipe_and_journal import Journal, OutputPipe
from jobyard.workers.output.secret_masking import Masker
from jobyard_runner.protocol import DONE, LOOK, Hello, encode

_TAIL = 32 * 1024
_LONGEST_DEATH = 20.0  # a process that waits on a dead disk or mount ignores even SIGKILL
_MESSAGE_BURST, _MESSAGES_A_SECOND = 1000, 100


class WorkerProcess(ABC):
    def __init__(self, code: PoolSpec, hello: Hello, services: FleetContext) -> None:
        self.code = code
        self.pid: int | None = None
        self.is_doomed = False
        self.born_at = monotonic()
        self._services = services
        self._identity = hello.identity.encode()
        self._temp = hello.sandbox.temp if hello.sandbox else None
        self._masker = Masker()
        self._alarm = Alarm(services.loop)
        self._journal_is_sound = True
        self._tail = b""
        self._fault: str | None = None
        self._asked_at, self._heard = monotonic(), 0
        launched = services.launcher.launch(hello, services.channel.folder, self)
        self._name = launched.name
        self._journal = Journal(launched.journal, launched.journal_start)
        self._pipe = OutputPipe(services.loop, launched.output, self._on_output)
        services.channel.listeners[self._identity] = self._on_message

    @abstractmethod
    def on_usage(self, run_id: int, memory: int, cpu: float) -> None: ...

    @abstractmethod
    def _follow(self, records: Iterable[Any]) -> None:
        """Takes new records of the journal."""

    @abstractmethod
    def _on_done(self) -> None: ...

    @abstractmethod
    def _on_news(self, progress: list[Any] | None) -> None: ...

    @abstractmethod
    def _on_gone(self, cause: str, reason: str | None) -> None: ...

    def on_spawned(self, pid: int) -> None:
        self.pid = pid

    def _ask(self, *message: object) -> None:
        self._journal.recycle()
        self._tail = b""
        self._asked_at, self._heard = monotonic(), 0
        self._services.channel.send(self._identity, encode(message))

    def _tell_keeper(self, kind: str, *arguments: object) -> None:
        self._services.launcher.tell(kind, self._name, *arguments)

    def _on_output(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]

    def _on_message(self, message: bytes) -> None:
        if self.is_doomed:
            return
        if message == DONE:
            self._distrust(self._on_done)
        else:
            self._distrust(lambda: self._on_other_message(message))

    def _on_other_message(self, message: bytes) -> None:
        self._heard += 1
        if self._heard > _MESSAGE_BURST + _MESSAGES_A_SECOND * (monotonic() - self._asked_at):
            raise validation.Violation("it sent too many messages")
        if message == LOOK:
            self._on_news(None)
            return
        kind, *progress = validation.expect(list, json.loads(message))
        if kind != "progress":
            raise validation.Violation("it sent an unknown message")
        self._on_news(progress)

    def _distrust(self, action: Action) -> None:
        """Runs something that reads what the worker wrote."""
        try:
            action()
        except validation.MALFORMED as error:
            how = str(error) if isinstance(error, validation.Violation) else "a message is malformed"
            self.kill(f"broke the protocol ({how}) and was killed")

    def _read_journal(self) -> None:
        if self._journal_is_sound:
            self._journal_is_sound = False
            # Escaped twice, a value can be many times its own size.
            self._follow(self._journal.read(limit=24 * max(self._services.limits.max_value, 2**20)))
            self._journal_is_sound = True

    def kill(self, fault: str | None = None) -> None:
        """`fault` completes "the worker ..."."""
        if not self.is_doomed:
            self.is_doomed = True
            self._fault = fault
            self._tell_keeper("kill")
            self._alarm.set(
                monotonic() + _LONGEST_DEATH, lambda: self.on_exited(None, "it could not be killed")
            )

    def on_exited(self, code: int | None, reason: str | None) -> None:
        self.is_doomed = True
        self._alarm.clear()
        # First the journal and the pipe: a crashed worker's last results and lines are still there.
        self._distrust(self._read_journal)
        self._pipe.drain()
        self._pipe.close()
        self._journal.close()
        del self._services.channel.listeners[self._identity]
        self._services.launcher.release(self._name)
        if self._temp:
            threading.Thread(target=shutil.rmtree, args=(self._temp, True), name="jobyard-cleanup").start()
        self._on_gone(self._masker.text(self._cause_of_death(code, reason), 2000), reason)

    def _cause_of_death(self, code: int | None, reason: str | None) -> str:
        if self._fault:
            return self._fault
        if reason == "keeper":
            return "was lost when the process that keeps the workers died"
        if code is None:
            return f"failed: {reason}"
        output = self._tail.decode(errors="replace")
        place = validation.place_in_dump(output, self.code.root.absolute())
        return f"hung{place}" if validation.has_hung(output) else validation.describe_exit(code) + place

    def _last_words(self) -> str:
        return self._masker.text(
            validation.last_words(self._masker.mask(self._tail.decode(errors="replace"))), 4000
        )
