"""Answers a worker that attaches a file, or fetches one of a job that it follows."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from jobyard.model.errors import JobyardError, Unavailable
from jobyard.store.file_store import FileStore
from jobyard.workers.event_loop import log
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import Violation, expect, expect_count
from jobyard.workers.process.active_run import ActiveRun, Attachments
from jobyard_runner.protocol import FILE_CHUNK_SIZE, FileOutcome
from jobyard_sdk._attachments import check_limits, check_name

Answer = Callable[[FileOutcome, bytes], None]


class FileRequests:
    """One worker's. It has one request under way at most, which bounds the host's memory."""

    def __init__(self, context: FleetContext, masker: Masker) -> None:
        self._context = context
        self._masker = masker
        self._is_busy = False

    def serve(self, run: ActiveRun, request: list[Any], data: bytes, answer: Answer) -> bool:
        """Returns whether it went on to the database."""
        kind, *arguments = request
        if self._is_busy:  # the job was interrupted while it waited for the last answer
            answer(FileOutcome.RETRY, b"the database is slow")
        elif not (files := self._context.files):
            answer(FileOutcome.FAILED, b"this host keeps no files")
        elif kind == "fetch":
            self._fetch(files, run, answer, *map(expect_count, arguments))
        elif kind == "attach":
            self._attach(files, run, answer, data, *arguments)
        else:
            raise Violation("it sent an unknown request")
        return self._is_busy

    def _fetch(self, files: FileStore, run: ActiveRun, answer: Answer, *chunk: int) -> None:
        source, number, position = chunk
        if run.readable_files is None:
            upstreams = run.request.inputs.upstream.values() if run.request.inputs else ()
            run.readable_files = {file[:2] for each in upstreams for file in each.files.values()}
        if (source, number) not in run.readable_files:
            raise Violation("it asked for a file that it was not given")
        self._in_thread(partial(files.read_chunk, source, number, position), answer)

    def _attach(self, files: FileStore, run: ActiveRun, answer: Answer, data: bytes, *fields: Any) -> None:
        """A chunk that is not full ends its file."""
        given_number, given_name, given_size, given_position = fields
        number, size, position = map(expect_count, (given_number, given_size, given_position))
        name = self._masker.mask(expect(str, given_name))
        stored = run.attachments = run.attachments or Attachments()
        expected = stored.position if number == stored.number else 0
        if number < stored.number or position != expected or len(data) > FILE_CHUNK_SIZE:
            raise Violation("it sent a file's chunks out of order")
        try:
            check_name(name)
            total_size = stored.size + max(size - position, len(data))
            check_limits(name, stored.names, total_size, self._context.limits.max_files_size)
        except ValueError as error:
            answer(FileOutcome.INVALID, str(error).encode())
            return
        is_last = len(data) < FILE_CHUNK_SIZE

        def on_answer(outcome: FileOutcome, text: bytes) -> None:
            if outcome is FileOutcome.OK:
                stored.size += len(data)
                stored.number, stored.position = (
                    (number + 1, 0) if is_last else (number, position + len(data))
                )
                if is_last:
                    stored.names.add(name)
            answer(outcome, text)

        write = partial(files.write_chunk, run.request.run_id, number, name, position, data, is_last)
        self._in_thread(write, on_answer)

    def _in_thread(self, query: Callable[[], bytes | None], answer: Answer) -> None:
        """The fleet's own thread must never wait for the database."""

        def finish(outcome: FileOutcome, data: bytes) -> None:
            self._is_busy = False
            answer(outcome, data)

        def work() -> None:
            try:
                outcome, data = FileOutcome.OK, query() or b""
            except Exception as error:
                if not isinstance(error, JobyardError):
                    log.exception("a run's file could not be stored or read")
                outcome = FileOutcome.RETRY if isinstance(error, Unavailable) else FileOutcome.FAILED
                data = str(error).encode(errors="replace")
            self._context.loop.post(partial(finish, outcome, data))

        threading.Thread(target=work, name="jobyard-files", daemon=True).start()
        self._is_busy = True
