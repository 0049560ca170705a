"""Decides which order goes to which worker, and when."""

import heapq
import itertools
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from time import monotonic

from jobyard.model.run_request import PoolSpec, RunRequest
from jobyard.model.run_status import Status
from jobyard.workers.event_loop import Alarm, guarded
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.pools.pool import Pool
from jobyard.workers.process.active_run import ActiveRun, Halt
from jobyard.workers.process.worker import LEASE_RAN_OUT, Phase, Worker
from jobyard_runner.protocol import PluginCode

IDLE_EXTRAS_LAST = 30.0
_LARGE_STATE = 16 * 1024


class Dispatcher:
    """Used on the fleet's thread alone."""

    def __init__(self, services: FleetContext) -> None:
        self.current: dict[PoolSpec, Pool] = {}
        self.pools: set[Pool] = set()  # those that are retired but not yet gone as well
        self._services = services
        self._active: set[Pool] = set()  # all but those with nothing to do and one idle worker
        self._positions = itertools.count()
        self._withdrawals: list[Future[list[int]]] = []
        self._trim_alarm = Alarm(services.loop)
        self._lease_alarm = Alarm(services.loop)
        self._has_news = False

    def notice(self, pool: Pool) -> None:
        if pool in self.pools:
            self._active.add(pool)
            self._has_news = True

    def open(self, code: PoolSpec, plugin: PluginCode) -> Pool:
        if pool := self.current.get(code):
            return pool
        sharing = [
            other
            for other in self.pools
            if other.code.plugin == code.plugin and other.code.data_dir == code.data_dir
        ]
        for other in sharing:
            other.owns_data_dir = False
        pool = self.current[code] = Pool(code, plugin, self._services, self.notice)
        pool.owns_data_dir = not sharing and not code.data_dir.exists()
        self.pools.add(pool)
        self.notice(pool)
        return pool

    def retire(self, code: PoolSpec) -> list[Future[None]]:
        """Returns a future for each pool of this code that is still there."""
        if pool := self.current.pop(code, None):
            pool.retired = pool.retired or Future()
            self.notice(pool)
        return [pool.retired for pool in self.pools if pool.retired and pool.code == code]

    def submit(self, orders: Sequence[RunRequest], queued_at: float) -> None:
        code = pool = None
        for order in orders:
            if order.pool_spec is not code:
                code, pool = order.pool_spec, self.current.get(order.pool_spec)
            run = ActiveRun(order, next(self._positions), queued_at)
            if pool:
                self._services.runs[order.run_id] = run
                pool.enqueue(run)
            else:
                self._services.end(
                    run.ending(Status.CRASHED, f"{order.pool_spec.plugin} is not loaded on this host")
                )

    def halt(self, run: ActiveRun, halt: Halt) -> None:
        for pool in self._active:
            if pool.code != run.order.pool_spec:
                continue
            for worker in pool.busy:
                if worker.batch and (run is worker.batch.current or run in worker.batch.untaken):
                    worker.halt(run, halt)
                    return
            if run in pool.waiting:
                pool.waiting.remove(run)
                self._services.end(run.ending(halt.status, halt.message))
                self._has_news = True
                return

    def withdraw(self, waited: float, answer: Future[list[int]]) -> None:
        if not waited:
            self._withdrawals.append(answer)
            self._has_news = True
            return
        cutoff = monotonic() - waited
        held = self._free_slots() <= 0
        answer.set_result(self._withdraw(lambda run: run.queued_at <= cutoff) if held else [])

    def _withdraw(self, is_chosen: Callable[[ActiveRun], bool]) -> list[int]:
        run_ids = [run.order.run_id for run in self._take_out(is_chosen)]
        for run_id in run_ids:
            self._services.runs.pop(run_id, None)
        return run_ids

    def _take_out(self, is_chosen: Callable[[ActiveRun], bool]) -> list[ActiveRun]:
        chosen: list[ActiveRun] = []
        for pool in self._active:
            if taken := [run for run in pool.waiting if is_chosen(run)]:
                pool.waiting = deque(run for run in pool.waiting if not is_chosen(run))
                chosen += taken
                self._has_news = True
        return sorted(chosen, key=lambda run: run.position)

    def renew(self, lease_end: float) -> None:
        self._enforce_lease()
        self._services.lease_end = lease_end
        self._services.launcher.tell_every_keeper("lease", "renew", lease_end)
        self._lease_alarm.set(lease_end, self._enforce_lease)

    def _enforce_lease(self) -> None:
        if (lease_end := self._services.lease_end) is not None and monotonic() >= lease_end:
            for run in self._take_out(lambda run: run.order.exclusive):
                self._services.end(run.ending(Status.LOST, LEASE_RAN_OUT))

    def reconsider(self) -> None:
        """The limits or the passed variables have changed."""
        for pool in self.pools:
            for worker in [worker for worker in pool.idle if worker.pass_env != self._services.pass_env]:
                pool.stop_idle(worker)
            self.notice(pool)

    def dispatch(self) -> None:
        while self._has_news:
            self._has_news = False
            if self._withdrawals and not self._settle_withdrawals():
                return
            self._enforce_lease()
            self._hand_out()
            for pool in list(self._active):
                self._tidy(pool)

    def _settle_withdrawals(self) -> bool:
        """Waits, for one window at most, for the orders that workers may yet hand back."""
        for pool in self._active:
            if any(w.batch and w.batch.in_window and not w.is_doomed for w in pool.busy):
                return False
        for answer in self._withdrawals:
            answer.set_result(self._withdraw(lambda _: True))
        self._withdrawals.clear()
        return True

    def _free_slots(self) -> int:
        return self._services.limits.max_runs - sum(len(pool.busy) for pool in self._active)

    def _hand_out(self) -> None:
        """The oldest order goes first, unless its pool has no idle worker."""
        free = self._free_slots()
        line = []
        for pool in self._active:
            # A question waits for a spare worker, so that it delays no run.
            while pool.questions and len(pool.idle) > (
                1 if pool.waiting and free > 0 and not pool.busy else 0
            ):
                pool.ask()
            if pool.waiting:
                line.append((pool.waiting[0].position, pool))
        heapq.heapify(line)
        while line and free > 0:
            _, pool = heapq.heappop(line)
            if not pool.idle:
                pool.grow(free)
                continue
            # Where pools compete for slots, a batch would let later orders overtake earlier ones.
            self._send(pool, in_batch=len(line) < free and self._services.launcher.can_batch)
            free -= 1
            if pool.waiting:
                heapq.heappush(line, (pool.waiting[0].position, pool))

    def _send(self, pool: Pool, in_batch: bool) -> None:
        size = min(pool.batch_size, -(-len(pool.waiting) // len(pool.idle))) if in_batch else 1
        runs = [pool.waiting.popleft()]
        while len(runs) < size and len(runs[-1].order.state) < _LARGE_STATE:
            runs.append(pool.waiting.popleft())
        try:
            pool.send(runs)
        except (TypeError, ValueError, RecursionError) as error:
            pool.waiting.extendleft(reversed(runs))
            if len(runs) > 1:
                self._send(pool, in_batch=False)
                return
            message = f"its settings could not be sent to a worker ({type(error).__name__}); use plain JSON"
            self._services.end(pool.waiting.popleft().ending(Status.EXCEPTION, message))
            self._has_news = True

    def _tidy(self, pool: Pool) -> None:
        if pool.retired and pool.wind_down():
            self._remove(pool)
            return
        if not pool.idle and (pool.questions or not pool.busy):
            pool.grow(free_slots=0)
        if len(pool.idle) > 1 and not pool.waiting:
            self._schedule_trim()
        if not (pool.waiting or pool.questions or pool.busy or len(pool.idle) > 1):
            self._active.discard(pool)

    def _remove(self, pool: Pool) -> None:
        self.pools.discard(pool)
        self._active.discard(pool)
        if self.current.get(pool.code) is pool:
            del self.current[pool.code]
        if pool.owns_data_dir and not pool.loaded.done():
            shutil.rmtree(pool.code.data_dir, ignore_errors=True)
        guarded(pool.finish)

    def _extras(self) -> list[tuple[Pool, Worker]]:
        extras = [(pool, worker) for pool in self._active for worker in pool.idle[:-1]]
        return sorted(extras, key=lambda extra: extra[1].idle_since)

    def _schedule_trim(self) -> None:
        surplus = (
            sum(len(pool.idle) - 1 for pool in self._active if pool.idle) - self._services.limits.max_runs
        )
        if surplus > 0 or not self._trim_alarm.is_set:
            self._trim()

    def _trim(self) -> None:
        """Idle extras go after a while, and at once when there are more than could ever be busy."""
        extras = self._extras()
        for index, (pool, worker) in enumerate(extras):
            due = worker.idle_since + IDLE_EXTRAS_LAST
            if due > monotonic() and len(extras) - index <= self._services.limits.max_runs:
                self._trim_alarm.set(due, self._trim)
                return
            pool.stop_idle(worker)

    def shut_down(self, grace: float) -> None:
        reason = "the host is shutting down"
        for code in list(self.current):
            self.retire(code)
        for pool in self.pools:
            pool.turn_away(Status.CANCELLED, reason)
            for worker in list(pool.workers):
                if worker.phase is Phase.LOADING:
                    worker.dismiss()
                elif batch := worker.batch:
                    for run in filter(None, [batch.current, *batch.untaken]):
                        worker.halt(run, Halt(Status.CANCELLED, reason, min(run.order.grace, grace)))
            self.notice(pool)
