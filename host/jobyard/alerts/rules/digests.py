"""A notifier's `limit`, and the digest that stands for what it held back. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from jobyard.alerts.routing.routes import Limit
from jobyard.model.alert import Alert, Event, one_line, shorten
from jobyard.model.notifier import AlertState, Notifier
from jobyard.model.timestamps import SECOND, Micros, micros

# A digest waits for a lull, so that it holds the whole of a storm.
_LULL = 3 * SECOND
_LONGEST_GATHERING = 30 * SECOND
_LONGEST_TEXT = 100_000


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
    lull = now + _LULL
    if notifier.period_digests == 0:
        lull = min(lull, since + _LONGEST_GATHERING)
    end = _period_end(notifier, limit, now)
    digest_at = end if notifier.period_digests > 1 else min(lull, end)
    return replace(notifier, held_since=since, digest_at=digest_at), False


def digest(
    notifier: Notifier, limit: Limit | None, memories: Sequence[AlertState], now: Micros
) -> tuple[Notifier, Alert | None]:
    """At `digest_at`. A period has one digest, and one more only to say that the storm is over."""
    end = _period_end(notifier, limit, now)
    stormy = any(m.signature and m.changed_at >= notifier.period_start for m in memories)
    if now < end and notifier.period_digests > (0 if stormy else 1):
        return replace(notifier, digest_at=end), None
    notifier = replace(notifier, held_since=None, digest_at=None, period_digests=notifier.period_digests + 1)
    if not any(memory.held for memory in memories):
        return notifier, None
    return notifier, _summary([m for m in memories if m.held or m.signature], notifier.audience, now)


def _state(memory: AlertState) -> str:
    if memory.flapping:
        return Event.FLAPPING
    return memory.latest.status or ("ok" if memory.latest.event == Event.RECOVERY else memory.latest.event)


def _summary(memories: Sequence[AlertState], audience: str | None, now: Micros) -> Alert:
    # A job that is no longer late is not thereby well.
    unwell = {memory.latest.job for memory in memories if memory.signature and memory.latest.job}
    shown = [m for m in memories if m.signature or m.latest.run or m.latest.job not in unwell]
    entries, lines = [], []
    names: dict[str, list[str]] = {}
    for memory in sorted(shown, key=lambda memory: not memory.signature):
        latest, state = memory.latest, _state(memory)
        message = one_line(latest.message, 200)
        entries.append({"job": latest.job, "host": latest.host, "status": state, "message": message})
        names.setdefault(state, []).append(latest.job or "(host)")
        lines.append(f"{latest.job or '(host)'}: {state}" + (f": {message}" if message else ""))
    counts = ", ".join(f"{len(jobs)} {state}" for state, jobs in names.items())
    by_state = "\n".join(f"{state}: {', '.join(jobs)}" for state, jobs in names.items())
    return Alert(
        Event.DIGEST,
        shorten(f"past this notifier's limit; now {counts}\n{by_state}", _LONGEST_TEXT),
        now,
        group=audience if all(memory.latest.group == audience for memory in shown) else None,
        detail=shorten("\n".join(lines), _LONGEST_TEXT),
        jobs=entries,
    )
