"""Deletes old history and archives, in steps too small to delay a tick."""

import logging
import threading

from jobyard.model.config import LocalConfig
from jobyard.model.errors import Unavailable
from jobyard.model.timestamps import SECOND, micros
from jobyard.store import Store

log = logging.getLogger("jobyard.store")

_RUNS_A_STEP = 200
_LOG_BYTES_A_STEP = 4 * 2**20
_BETWEEN_STEPS = 0.02
_BETWEEN_JOBS = 0.01
_BETWEEN_ROUNDS = 60.0
_CHECKS_A_ROUND = 500
# An upload stores its archive before it stores the release that needs it.
_UPLOAD_TAKES_AT_MOST = 600 * SECOND


class Pruner:
    def __init__(self, store: Store, config: LocalConfig) -> None:
        self._store = store
        self._config = config
        self._closed = threading.Event()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pruner", daemon=True)
        self._cursor = ""
        self._seen_run: int | None = None
        config.listeners.append(self._wake.set)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(5)

    def prune(self) -> None:
        """One round: the jobs that have run since the last, and the next few of the others."""
        for job in self._jobs_to_check():
            if self._closed.wait(_BETWEEN_JOBS):
                return
            self._prune_job(job)
        self._prune_archives()

    def _run(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            try:
                self.prune()
            except Unavailable as error:
                log.debug("history was not pruned: %s", error)
            self._wake.wait(_BETWEEN_ROUNDS)

    def _jobs_to_check(self) -> set[str]:
        limits = self._config.host
        with self._store.read() as tx:
            last = tx.queue.last_id()
            jobs = tx.history.jobs_run_since(last if self._seen_run is None else self._seen_run)
            self._seen_run = last
            for _ in range(_CHECKS_A_ROUND):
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
                oldest = tx.history.oldest(job, always_kept, _RUNS_A_STEP)
            doomed, size = [], 0
            for run_id, finished_at, log_size in oldest:
                if (run_id < too_many_before or finished_at < too_old_before) and size < _LOG_BYTES_A_STEP:
                    doomed.append(run_id)
                    size += log_size
            if not doomed:
                return
            with self._store.write() as tx:
                tx.history.delete(doomed)
            self._closed.wait(_BETWEEN_STEPS)

    def _prune_archives(self) -> None:
        with self._store.read() as tx:
            stored_before = tx.now - _UPLOAD_TAKES_AT_MOST
            unused = tx.plugins.unused_chunks(stored_before)
        for chunk in unused:
            if self._closed.wait(_BETWEEN_STEPS):
                return
            with self._store.write() as tx:
                tx.plugins.delete_unused_chunk(*chunk, stored_before)
