"""The runs that this host has claimed, and the news of them that is not stored yet."""

from collections.abc import Iterable

from jobyard.model.run import QueuedRun
from jobyard.model.timestamps import Micros
from jobyard.model.worker_events import RunOutput, RunProgress, RunResult, RunStarted, WorkerEvent
from jobyard.store import Topic, Tx


class InFlightRuns:
    """News stays here until a commit is known to hold it, so none is lost while the database is away."""

    def __init__(self) -> None:
        self.claimed: dict[int, QueuedRun] = {}
        self.running: set[int] = set()  # those that have lasted long enough to be reported as started
        self.started: list[RunStarted] = []
        self.ended: list[RunResult] = []
        self._progress: dict[int, RunProgress] = {}
        self._chunks: list[tuple[int, int, bytes]] = []
        self._log_sizes: dict[int, int] = {}

    @property
    def unfinished(self) -> int:
        return len(self.claimed) - len(self.ended)

    def note(self, events: Iterable[WorkerEvent], skew: Micros) -> None:
        """`skew` turns this machine's times into the cluster's."""
        for event in events:
            if event.run_id not in self.claimed:
                continue
            if isinstance(event, RunResult):
                if skew:
                    event.finished_at += skew
                    event.started_at = event.started_at and event.started_at + skew
                self.ended.append(event)
                self.running.discard(event.run_id)
                self._log_sizes.pop(event.run_id, None)
            elif isinstance(event, RunStarted):
                event.at += skew
                self.started.append(event)
                self.running.add(event.run_id)
            elif isinstance(event, RunOutput):
                position = self._log_sizes.get(event.run_id, 0)
                self._chunks.append((event.run_id, position, event.data))
                self._log_sizes[event.run_id] = position + len(event.data)
            else:
                self._progress[event.run_id] = event

    def write(self, tx: Tx) -> list[tuple[QueuedRun, RunResult]]:
        """Stores starts, progress and logs. Returns the results, for the caller to record."""
        if self.started or self._progress or self._chunks:
            tx.queue.start(event for event in self.started if event.run_id in self.running)
            tx.queue.progress(self._progress.values())
            tx.queue.append_logs(self._chunks)
            tx.notify(Topic.RUNS)
        return [(self.claimed[ended.run_id], ended) for ended in self.ended]

    def committed(self) -> None:
        for ended in self.ended:
            del self.claimed[ended.run_id]
        self.started, self.ended, self._progress, self._chunks = [], [], {}, []

    def give_back(self, tx: Tx, run_ids: list[int]) -> None:
        """For runs that no worker was sent. Should this commit fail, `settle` gives them back."""
        for run_id in run_ids:
            self.claimed.pop(run_id, None)
        tx.queue.unclaim(run_ids)

    def settle(self, tx: Tx, host_id: str) -> None:
        """After a commit that may or may not have happened, agrees with what the database holds."""
        stored = {ticket.id for ticket in tx.queue.claimed_by(host_id)}
        tx.queue.unclaim(stored - self.claimed.keys())
        self.claimed = {run_id: ticket for run_id, ticket in self.claimed.items() if run_id in stored}
        self.ended = [ended for ended in self.ended if ended.run_id in stored]
        self.started = [event for event in self.started if event.run_id in stored]
        self._progress = {run_id: event for run_id, event in self._progress.items() if run_id in stored}
