"""Deletes old history, files and archives, in steps too small to delay scheduling."""

import logging
import threading

from jobyard.model.config import LocalConfig
from jobyard.model.errors import Unavailable
from jobyard.model.timestamps import SECOND, micros
from jobyard.store import Store

log = logging.getLogger("jobyard.store")

_RUNS_PER_STEP = 200
_LOG_BYTES_PER_STEP = 4 * 2**20
_CHUNKS_PER_STEP = 16
_STEP_INTERVAL = 0.02
_JOB_INTERVAL = 0.01
_ROUND_INTERVAL = 60.0
_JOBS_PER_ROUND = 500
# An upload stores its archive before it stores the release that needs it.
_MAX_UPLOAD_TIME = 600 * SECOND


class Pruner:
    def __init__(self, store: Store, config: LocalConfig) -> None:
        self._store = store
        self._config = config
        self._closed = threading.Event()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pruner", daemon=True)
        self._cursor = ""
        self._last_run_id: int | None = None
        config.listeners.append(self._wake.set)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(5)

    def prune(self) -> None:
        """Prunes the jobs that ran since the last round, and the next few others."""
        for job in self._jobs_to_check():
            if self._closed.wait(_JOB_INTERVAL):
                return
            self._prune_job(job)
        self._prune_files()
        self._prune_archives()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            try:
                self.prune()
            except Unavailable as error:
                log.debug("history was not pruned: %s", error)
            self._wake.wait(_ROUND_INTERVAL)

    def _jobs_to_check(self) -> set[str]:
        limits = self._config.host
        with self._store.read() as tx:
            last = tx.queue.last_id()
            jobs = tx.history.jobs_run_since(last if self._last_run_id is None else self._last_run_id)
            self._last_run_id = last
            for _ in range(_JOBS_PER_ROUND):
                self._cursor = tx.history.job_after(self._cursor) or ""
                if not self._cursor:
                    break
                jobs.add(self._cursor)
        return jobs if last > limits.keep_last_runs else set()

    def _prune_job(self, job: str) -> None:
        limits = self._config.host
        with self._store.read() as tx:
            always_kept = tx.history.nth_newest(job, limits.keep_last_runs)
            if always_kept is None:
                return
            too_many_before = tx.history.nth_newest(job, limits.keep_runs) or 0
            too_old_before = tx.now - micros(limits.keep_history)
        while not self._closed.is_set():
            with self._store.read() as tx:
                oldest = tx.history.oldest(job, always_kept, _RUNS_PER_STEP)
            ids, size = [], 0
            for run_id, finished_at, log_size in oldest:
                if (run_id < too_many_before or finished_at < too_old_before) and size < _LOG_BYTES_PER_STEP:
                    ids.append(run_id)
                    size += log_size
            if not ids:
                return
            with self._store.write() as tx:
                tx.history.delete(ids)
            self._closed.wait(_STEP_INTERVAL)

    def _prune_files(self) -> None:
        while True:
            with self._store.read() as tx:
                unused = tx.files.unused(_CHUNKS_PER_STEP)
            if not unused or self._closed.wait(_STEP_INTERVAL):
                return
            with self._store.write() as tx:
                chunks_left = _CHUNKS_PER_STEP
                while unused and chunks_left > 0:
                    chunks_left -= tx.files.delete_part(*unused.pop(), max_chunks=chunks_left)

    def _prune_archives(self) -> None:
        with self._store.read() as tx:
            stored_before = tx.now - _MAX_UPLOAD_TIME
            unused = tx.plugins.unused_chunks(stored_before)
        for chunk in unused:
            if self._closed.wait(_STEP_INTERVAL):
                return
            with self._store.write() as tx:
                tx.plugins.delete_unused_chunk(*chunk, stored_before)
