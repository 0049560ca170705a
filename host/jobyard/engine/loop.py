"""The engine's loop. Each pass is one transaction: store what ended, plan what is due, claim what is ready."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from jobyard.access.vault import Vault
from jobyard.engine import planner
from jobyard.engine.catalog import Catalog
from jobyard.engine.claimer import Claimer
from jobyard.engine.cluster.host_status import StatusReporter
from jobyard.engine.cluster.membership import RENEWALS_PER_LEASE, Identity, Membership, lost_runs
from jobyard.engine.in_flight_runs import InFlightRuns
from jobyard.engine.lifecycle_hooks import LifecycleHooks
from jobyard.engine.loader import Loader, PoolKey
from jobyard.engine.results import BadRelease, ResultRecorder
from jobyard.engine.run_requests import build_requests
from jobyard.model.cluster import Cluster, Host, HostState
from jobyard.model.config import LocalConfig
from jobyard.model.errors import Conflict, Unavailable
from jobyard.model.run import QueuedRun
from jobyard.model.run_request import PoolSpec
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.timestamps import SECOND, Micros
from jobyard.model.worker_events import RunResult
from jobyard.store import Store, Topic, Tx
from jobyard.workers import Fleet

log = logging.getLogger("jobyard.engine")

# Not a poll for work. It bounds how long a jump of the clock or a locked database goes unnoticed.
_LONGEST_SLEEP = 2.0
_RETRY_AFTER_ERROR = 0.5
_STALLED_AFTER = 10.0
_STUCK_AFTER = 60.0
# Quick runs would outpace one commit for each freed worker, so this many are claimed for each place.
_CLAIMS_PER_PLACE = 16
# A claim that has waited this long for a place is given back, as a crash would make it `lost`.
_CLAIM_WAITS = 0.25
# While claimed runs wait for a core, their results are stored in fewer passes.
_GATHER_RESULTS = 0.03
# The part of a lease after which this host's no-overlap runs are killed, unless it has been renewed.
_SAFE_PART_OF_LEASE = 0.85


class Engine:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        config: LocalConfig,
        fleet: Fleet,
        loader: Loader,
        lifecycle: LifecycleHooks,
        identity: Identity,
        wake: threading.Event,
    ) -> None:
        self.name = identity.name
        self.totals: Counter[tuple[str, str, Status]] = Counter()  # results by job, group and status
        self.url: str | None = None
        self.on_bad_release: Callable[[BadRelease], None] = lambda _: None
        self.on_displaced: Callable[[Conflict], None] = lambda _: None
        self._store = store
        self._vault = vault
        self._config = config
        self._loader = loader
        self._fleet = fleet
        self._lifecycle = lifecycle
        self._wake = wake
        self._membership = Membership(identity, config, shared=store.shared)
        self._reporter = StatusReporter(loader, fleet, config, shared=store.shared)
        self._catalog = Catalog()
        self._ledger = InFlightRuns()
        self._keys: dict[tuple[str, str], PoolKey] = {}
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._state = HostState.LIVE
        self._joined = False
        self._scheduling = False
        self._in_doubt = False  # the last commit may or may not have happened
        self._full = False  # runs had to be given back for want of room
        self._all_claimed = True
        self._config_changed = False
        self._cancelling: set[int] = set()
        self._cancel_all: str | None = None
        self._idle = threading.Event()
        self._last_now: Micros | None = None
        self._last_sweep = 0.0
        self._last_pass = self._last_try = time.monotonic()
        self._trouble: str | None = None
        config.listeners.append(self._note_config)
        loader.on_change = wake.set

    def start(self) -> None:
        """Joins the cluster and begins to load plugins. Nothing is run until `begin_scheduling`."""
        self.step()
        self._thread.start()

    def begin_scheduling(self) -> None:
        self._scheduling = True
        self._wake.set()

    def health(self) -> str | None:
        """None while all is well, else what is not."""
        if time.monotonic() - self._last_pass > _STALLED_AFTER:
            return self._trouble or f"the database ({self._store.label}) does not answer"
        return self._trouble

    def is_responsive(self) -> bool:
        """Whether the loop still comes round, with or without a database."""
        return time.monotonic() - self._last_try < _STUCK_AFTER

    def drain(self) -> None:
        """From now on, nothing new starts here."""
        self._state = HostState.DRAINING
        self._wake.set()

    def cancel_all(self, reason: str) -> None:
        self._cancel_all = reason
        self._wake.set()

    def wait_until_idle(self, seconds: float) -> bool:
        """After `drain`: whether every run has ended within that time."""
        return self._idle.wait(seconds)

    def close(self) -> None:
        self._loader.close()
        self._state = HostState.STOPPED
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_STALLED_AFTER)
        if self._ledger.claimed:
            log.error("%d results could not be stored; those runs will be lost", len(self._ledger.claimed))
        self._lifecycle.emit("host_stopped", host=self.name)

    def step(self) -> float:
        """One pass. Returns how many seconds there are until the next is needed."""
        self._ledger.note(self._fleet.take_events(), self._store.skew)
        self._cancel_everything_if_asked()
        began, state = time.monotonic(), self._state
        in_doubt, self._in_doubt = self._in_doubt, True
        with self._store.write() as tx:
            cluster = tx.cluster.get()
            self._refresh(tx, cluster)
            hosts, me, dead = self._take_place(tx)
            renewed = self._membership.renew(tx, me) or not self._joined
            if in_doubt:
                self._ledger.settle(tx, me.id)
            results = ResultRecorder(tx, cluster, hosts, self._catalog)
            finished = self._ledger.write(tx) + lost_runs(tx, dead)
            results.record(finished)
            if self._last_now is None or tx.now < self._last_now - planner.NOTABLE_STEP:
                planner.follow_clock_back(tx, cluster, hosts, self._catalog, self._last_now)
            working = self._scheduling and state == HostState.LIVE
            if working and cluster.paused_until <= tx.now:
                planner.plan_due(tx, cluster, me, hosts, self._catalog)
            self._pass_on_cancels(tx, me)
            self._give_back_waiting(tx, everything=not working)
            dispatch = self._dispatch(tx, cluster, me, hosts, working=working)
            orders, unstartable = build_requests(tx, self._vault, dispatch.claims, self._store.skew)
            finishing = {self._ledger.claimed[run].release for run in self._ledger.running - self._cancelling}
            self._reporter.report(tx, me, state, self.url, self._catalog.generation, finishing)
            upcoming = [tx.jobs.next_due(tx.now), tx.queue.next_ready(tx.now), dispatch.look_again_at]
        self._in_doubt, self._joined, self._last_now = False, True, tx.now
        if renewed and self._store.shared:
            self._fleet.renew(self._config.host.lease * _SAFE_PART_OF_LEASE - (time.monotonic() - began))
        if orders:
            self._fleet.submit(orders)
        self._tell_of(finished, results)
        self._ledger.committed()
        self._ledger.claimed.update((ticket.id, ticket) for ticket, _, _ in dispatch.claims)
        self._ledger.note(unstartable, self._store.skew)
        if cluster.paused_until > tx.now:
            upcoming.append(cluster.paused_until)
        return 0 if unstartable else self._sleep_until(min(filter(None, upcoming), default=None))

    def _run(self) -> None:
        with self._store.pubsub.subscribe(self._wake.set, Topic.WORK):
            while True:
                self._wake.clear()
                state = self._state
                pause = self._step_or_note_trouble()
                if state != HostState.LIVE and not self._ledger.unfinished:
                    self._idle.set()
                if state == HostState.STOPPED and not (self._trouble and self._ledger.claimed):
                    return
                if self._trouble:
                    time.sleep(_RETRY_AFTER_ERROR)
                elif self._all_claimed and self._ledger.unfinished > self._config.host.max_runs:
                    time.sleep(gathering := min(pause, _GATHER_RESULTS))
                    self._wake.wait(pause - gathering)
                else:
                    self._wake.wait(pause)

    def _step_or_note_trouble(self) -> float:
        trouble, pause = None, 0.0
        try:
            pause = self.step()
        except _Evicted:
            self._start_over()
        except Conflict as error:
            trouble = str(error)
            self.on_displaced(error)
        except Unavailable as error:
            trouble = str(error)
        except Exception as error:
            trouble = f"the engine failed: {error!r}"
            if trouble != self._trouble:
                log.exception("the engine failed")
        else:
            self._last_pass = time.monotonic()
        if trouble != self._trouble:
            log.log(logging.ERROR if trouble else logging.INFO, "%s", trouble or "scheduling works again")
        self._trouble, self._last_try = trouble, time.monotonic()
        return pause

    def _note_config(self) -> None:
        self._fleet.configure(self._config.host, self._config.host.pass_env)
        self._config_changed = True
        self._wake.set()

    def _refresh(self, tx: Tx, cluster: Cluster) -> None:
        if self._catalog.refresh(tx, cluster) or self._config_changed:
            self._config_changed = False
            plugins, groups = self._catalog.plugins, self._catalog.groups
            self._keys = {(p, g): self._loader.key(plugins[p], groups[g]) for p, g in self._catalog.pools()}
            for plugin in plugins.values():
                self._loader.follow_move(plugin)
            self._loader.want(self._keys.values())

    def _take_place(self, tx: Tx) -> tuple[list[Host], Host, list[Host]]:
        """All hosts, this one, and those whose runs are to be declared lost."""
        dead = [] if self._joined else self._membership.join(tx)
        hosts = tx.hosts.all()
        me = self._membership.find_self(hosts)
        if me is None:
            raise _Evicted
        dead += self._membership.expired_peers(tx, hosts)
        if time.monotonic() - self._last_sweep > _LONGEST_SLEEP * 5 or dead:
            self._last_sweep = time.monotonic()
            self._membership.skip_runs_of_absent_hosts(tx, hosts)
        return hosts, me, dead

    def _start_over(self) -> None:
        log.warning("the other hosts gave this one up; it ends its runs and joins again")
        self._fleet.withdraw()
        for run_id in self._ledger.claimed:
            self._fleet.cancel(run_id, "its host was given up")
        self._ledger, self._joined = InFlightRuns(), False
        self._membership.start_over()

    def _cancel_everything_if_asked(self) -> None:
        """Needs no database, so a host can be stopped without one."""
        if self._cancel_all:
            for run_id in self._ledger.claimed.keys() - self._cancelling:
                self._fleet.cancel(run_id, self._cancel_all)
                self._cancelling.add(run_id)

    def _pass_on_cancels(self, tx: Tx, me: Host) -> None:
        self._cancelling &= self._ledger.claimed.keys()
        if self._ledger.unfinished:
            for run_id, reason in tx.queue.cancel_requests(me.id).items():
                if run_id not in self._cancelling:
                    self._fleet.cancel(run_id, reason)
                    self._cancelling.add(run_id)

    def _give_back_waiting(self, tx: Tx, *, everything: bool) -> None:
        places = self._config.host.max_runs
        if self._ledger.unfinished > (0 if everything else places):
            at_once = everything or len(self._ledger.running) >= places
            if waiting := self._fleet.withdraw(0 if at_once else _CLAIM_WAITS):
                self._ledger.give_back(tx, waiting)
                self._full = True

    def _dispatch(
        self, tx: Tx, cluster: Cluster, me: Host, hosts: Sequence[Host], *, working: bool
    ) -> Claimer:
        peers = self._membership.responsive_peers(hosts, tx.now)
        dispatch = Claimer(tx, cluster, self._catalog, me, peers, self._code_for)
        places, ledger = self._config.host.max_runs, self._ledger
        room = places - ledger.unfinished
        ahead = 0 if self._full else (places - len(ledger.running)) * (_CLAIMS_PER_PLACE - 1)
        dispatch.run(room, max(0, room + max(0, ahead)) if working else 0)
        self._all_claimed = dispatch.drained
        if dispatch.drained or not ledger.running:
            self._full = False
        return dispatch

    def _code_for(self, plugin: str, group: str) -> PoolSpec | None:
        return self._loader.usable(self._keys[plugin, group])

    def _tell_of(self, finished: Sequence[tuple[QueuedRun, RunResult]], results: ResultRecorder) -> None:
        for bad_release in results.bad_releases:
            self.on_bad_release(bad_release)
        for run, ended in finished:
            self.totals[run.job, run.group, ended.status] += 1
            if ended.status in FAILURES:
                log.warning("%s (run %d) ended %s: %.300s", run.job, run.id, ended.status, ended.message)
        if self._lifecycle.follows_runs:
            started = [self._ledger.claimed[event.run_id] for event in self._ledger.started]
            self._lifecycle.tell_of_runs(started, finished)

    def _sleep_until(self, instant: Micros | None) -> float:
        longest = min(_LONGEST_SLEEP, self._config.host.lease / RENEWALS_PER_LEASE)
        if self._ledger.unfinished > self._config.host.max_runs:
            longest = min(longest, _CLAIM_WAITS)
        return longest if instant is None else max(0, min(longest, (instant - self._store.now()) / SECOND))


class _Evicted(Exception):
    """The other hosts have taken over from this one."""
