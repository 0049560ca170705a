"""Reads and writes the files of runs, with a short transaction for each chunk."""

import threading
from collections.abc import Iterator

from jobyard.model.errors import Conflict, NotFound
from jobyard.model.run_file import RunFile
from jobyard.store.database import Store
from jobyard.store.pubsub import Topic


class FileStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        # However many runs move files, the engine waits for one chunk, and finds a free connection.
        self._writer = threading.Lock()
        self._readers = threading.Semaphore(2)

    def write_chunk(
        self, run: int, number: int, name: str, position: int, data: bytes, is_last: bool
    ) -> None:
        with self._writer, self._store.write() as tx:
            if tx.queue.active(run) is None:
                raise Conflict("its run has ended")
            tx.files.add_chunk(run, number, name, position, data, is_last=is_last)
            if is_last:
                tx.notify(Topic.RUNS)

    def read_chunk(self, run: int, number: int, position: int) -> bytes:
        with self._readers, self._store.read() as tx:
            data = tx.files.chunk(run, number, position)
        if data is None:
            raise NotFound(f"run {run} was deleted from the history, with its files; run its job again")
        return data

    def read(self, file: RunFile) -> Iterator[bytes]:
        """Raises `NotFound` if the file is deleted meanwhile."""
        position = 0
        while position < file.size:
            yield (data := self.read_chunk(file.run, file.number, position))
            position += len(data)
