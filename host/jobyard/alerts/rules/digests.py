"""A notifier's `limit`, and the digest of the alerts that it held back."""

from collections.abc import Sequence
from dataclasses import replace

from jobyard.alerts.routing.routes import Limit
from jobyard.model.alert import Alert, Event, one_line, shorten
from jobyard.model.notifier import AlertState, Notifier
from jobyard.model.timestamps import SECOND, Micros, micros

# A digest waits for a quiet moment, so that it covers a whole burst of alerts.
_QUIET_TIME = 3 * SECOND
_MAX_DELAY = 30 * SECOND
_MAX_TEXT_LENGTH = 100_000


def _period_end(notifier: Notifier, limit: Limit | None, now: Micros) -> Micros:
    if limit is None or now < notifier.period_start:  # the clock was set back
        return now
    return notifier.period_start + micros(limit.per)


def admit(notifier: Notifier, limit: Limit | None, now: Micros) -> tuple[Notifier, bool]:
    """Counts one more alert, and says whether it may be sent by itself."""
    if notifier.held_since is None:
        if limit is None:
            return notifier, True
        if now >= _period_end(notifier, limit, now):
            notifier = replace(notifier, period_start=now, period_alerts=0, period_digests=0)
        if notifier.period_alerts < limit.count:
            return replace(notifier, period_alerts=notifier.period_alerts + 1), True
    since = notifier.held_since or now
    quiet_at = now + _QUIET_TIME
    if notifier.period_digests == 0:
        quiet_at = min(quiet_at, since + _MAX_DELAY)
    end = _period_end(notifier, limit, now)
    digest_at = end if notifier.period_digests > 1 else min(quiet_at, end)
    return replace(notifier, held_since=since, digest_at=digest_at), False


def digest(
    notifier: Notifier, limit: Limit | None, states: Sequence[AlertState], now: Micros
) -> tuple[Notifier, Alert | None]:
    """At `digest_at`. A period has one digest, and one more only to say that all has recovered."""
    end = _period_end(notifier, limit, now)
    still_failing = any(s.signature and s.changed_at >= notifier.period_start for s in states)
    if now < end and notifier.period_digests > (0 if still_failing else 1):
        return replace(notifier, digest_at=end), None
    notifier = replace(notifier, held_since=None, digest_at=None, period_digests=notifier.period_digests + 1)
    if not any(state.held for state in states):
        return notifier, None
    return notifier, _summary([s for s in states if s.held or s.signature], notifier.audience, now)


def _status(state: AlertState) -> str:
    if state.flapping:
        return Event.FLAPPING
    return state.latest.status or ("ok" if state.latest.event == Event.RECOVERY else state.latest.event)


def _summary(states: Sequence[AlertState], audience: str | None, now: Micros) -> Alert:
    # A job that is no longer late may still be failing.
    failing = {state.latest.job for state in states if state.signature and state.latest.job}
    shown = [s for s in states if s.signature or s.latest.run or s.latest.job not in failing]
    entries, lines = [], []
    names: dict[str, list[str]] = {}
    for state in sorted(shown, key=lambda state: not state.signature):
        latest, status = state.latest, _status(state)
        message = one_line(latest.message, 200)
        entries.append({"job": latest.job, "host": latest.host, "status": status, "message": message})
        names.setdefault(status, []).append(latest.job or "(host)")
        lines.append(f"{latest.job or '(host)'}: {status}" + (f": {message}" if message else ""))
    counts = ", ".join(f"{len(jobs)} {status}" for status, jobs in names.items())
    by_status = "\n".join(f"{status}: {', '.join(jobs)}" for status, jobs in names.items())
    return Alert(
        Event.DIGEST,
        shorten(f"past this notifier's limit; now {counts}\n{by_status}", _MAX_TEXT_LENGTH),
        now,
        group=audience if all(state.latest.group == audience for state in shown) else None,
        detail=shorten("\n".join(lines), _MAX_TEXT_LENGTH),
        jobs=entries,
    )
