"""What comes due with time alone: reminders, the end of flapping, digests and pruning."""

from dataclasses import replace

from jobyard.alerts.routing.router import alert_router, runs_matter
from jobyard.alerts.routing.run_alerts import describe
from jobyard.alerts.rules import digests, state_changes
from jobyard.model.alert import Alert, Event
from jobyard.model.job import ResolvedJob
from jobyard.model.notifier import AlertState
from jobyard.model.timestamps import SECOND
from jobyard.store import Store, Tx

_AT_ONCE = 200
_KEEP_FOR = 30 * 86_400 * SECOND
_KEEP_DELIVERIES = 20_000


def send_reminders(tx: Tx) -> None:
    due = tx.alerts.due_memories(tx.now, _AT_ONCE)
    jobs = {job.id: job for job in tx.jobs.resolved({m.latest.job for m in due if m.latest.job})}
    with alert_router(tx) as post:
        for memory in due:
            if _is_obsolete(tx, memory, jobs.get(memory.latest.job or "")):
                tx.alerts.delete_memories([memory])
                continue
            after, alert = state_changes.on_time(post.listeners[memory.notifier].route, memory, tx.now)
            post.decide(memory, after, _up_to_date(tx, memory, alert) if alert else None)


def _is_obsolete(tx: Tx, memory: AlertState, job: ResolvedJob | None) -> bool:
    """No run will ever tell of a recovery: the job is gone, or no longer runs in that place."""
    if memory.latest.job is None:
        return False
    if job is None:
        return True
    prefix = runs_matter(job.id, "")
    if not memory.matter.startswith(prefix):
        return False
    host = memory.matter.removeprefix(prefix)
    gone = host not in {each.name for each in tx.hosts.all()} if job.spec.hosts == "all" else bool(host)
    if gone:
        tx.alerts.delete_standings([(job.id, host)])
    return gone


def _up_to_date(tx: Tx, memory: AlertState, alert: Alert) -> Alert:
    """A reminder tells of the last run or deadline, not of the one that began the trouble."""
    if not (alert.job and alert.reminder):
        return alert
    if alert.event == Event.LATE:
        return next((replace(alert, message=late.reason) for late in tx.alerts.late([alert.job])), alert)
    if last := tx.history.last_ended([alert.job]).get(alert.job):
        same = runs_matter(last.job, last.only_host), last.status, last.code
        if same == (memory.matter, alert.status, alert.code) and (run := tx.history.get(last.id)):
            return replace(describe(run, run), reminder=True)
    return alert


def send_digests(tx: Tx) -> None:
    with alert_router(tx) as post:
        for key, listener in post.listeners.items():
            if listener.notifier.digest_at is None or listener.notifier.digest_at > tx.now:
                continue
            memories = tx.alerts.memories_of(key)
            listener.notifier, alert = digests.digest(
                listener.notifier, listener.route.limit, memories, tx.now
            )
            if alert is not None:
                post.send(key, alert)
                for memory in memories:
                    if memory.held:
                        post.remember(replace(memory, held=False))


def prune(store: Store) -> bool:
    """Returns whether there may be more to prune."""
    with store.read() as tx:
        old = tx.alerts.outbox.prunable(tx.now - _KEEP_FOR, _KEEP_DELIVERIES, 5 * _AT_ONCE)
        idle = tx.alerts.has_idle_memories(tx.now - state_changes.FLAPPING_SPAN)
    if old or idle:
        with store.write() as tx:
            tx.alerts.outbox.delete(old)
            tx.alerts.delete_idle_memories(tx.now - state_changes.FLAPPING_SPAN)
    return bool(old)
