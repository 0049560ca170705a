"""When a notifier hears of something. Pure: memory and the time go in, memory and an alert come out."""

from dataclasses import replace
from itertools import pairwise

from jobyard.alerts.routing.routes import Route
from jobyard.model.alert import Alert, Event
from jobyard.model.notifier import AlertState
from jobyard.model.timestamps import SECOND, Micros, micros
from jobyard.model.units import format_duration

FLAPPING_CHANGES = 8
FLAPPING_SPAN = 3600 * SECOND
_SHORTEST_CALM = 5 * SECOND
_NOT_DOWN = (Event.SUCCESS, Event.RECOVERY, Event.WARNING)

Decision = tuple[AlertState, Alert | None]


def evaluate(route: Route, memory: AlertState, news: Alert, signature: str, now: Micros) -> Decision:
    """`signature` tells one trouble from another, and is empty for good news."""
    memory, alert = _on_change(route, memory, news, signature, now)
    if alert is None and news.event == Event.SUCCESS and route.wants(news):
        return memory, news
    return memory, alert


def _on_change(route: Route, memory: AlertState, news: Alert, signature: str, now: Micros) -> Decision:
    if signature == memory.signature:
        return memory, None
    if not (signature and route.watches(news)):
        if not memory.signature:
            return memory, None
        # To one that does not care for warnings, a failure that has become a warning is over.
        if news.event in _NOT_DOWN:
            news, signature = replace(news, event=Event.RECOVERY), ""
    memory = replace(memory, latest=news, signature=signature, changed_at=now)
    if not route.watches(news):
        return (memory if memory.flapping else replace(memory, due_at=None)), None
    return _count_change(route, memory, now)


def _count_change(route: Route, memory: AlertState, now: Micros) -> Decision:
    earlier = [change for change in memory.changes if 0 <= now - change[0] < FLAPPING_SPAN]
    down = memory.latest.event not in _NOT_DOWN
    # Flapping between ok and warning must not hide the first failure.
    worse = down and not any(was_down for _, was_down in earlier)
    memory = replace(memory, changes=[*earlier, (now, down)][-FLAPPING_CHANGES:])
    if not memory.flapping and (worse or len(memory.changes) < FLAPPING_CHANGES):
        return _tell_latest(route, memory, now)
    calm = _calm(memory)
    told = memory.flapping and now < memory.told_at + micros(route.remind)
    memory = replace(memory, flapping=True, due_at=now + calm)
    if worse and route.wants(memory.latest):
        return memory, memory.latest
    return (memory, None) if told else (replace(memory, told_at=now), flapping_notice(memory))


def _calm(memory: AlertState) -> Micros:
    """How long it must hold still to count as settled, going by its own pace."""
    gaps = [later[0] - earlier[0] for earlier, later in pairwise(memory.changes[-5:])]
    return min(max(3 * max(gaps, default=0), _SHORTEST_CALM), FLAPPING_SPAN)


def flapping_notice(memory: AlertState) -> Alert:
    latest, calm = memory.latest, format_duration(_calm(memory) // SECOND)
    message = f"it keeps changing; you will hear how it stands once it has held still for about {calm}"
    detail = f"The last change was to {latest.status or latest.event}: {latest.message}"
    return replace(latest, event=Event.FLAPPING, message=message, detail=detail)


def _tell_latest(route: Route, memory: AlertState, now: Micros) -> Decision:
    wanted = route.wants(memory.latest)
    due_at = now + micros(route.remind) if wanted and memory.signature else None
    return replace(memory, told_at=now, due_at=due_at), memory.latest if wanted else None


def on_time(route: Route, memory: AlertState, now: Micros) -> Decision:
    """At `due_at`: how it stands now that it has stopped flapping, or a reminder."""
    if memory.flapping:
        return _tell_latest(route, replace(memory, flapping=False, changes=[]), now)
    memory, alert = _tell_latest(route, memory, now)
    return memory, replace(alert, reminder=True) if alert else None


def rescheduled(route: Route, memory: AlertState) -> AlertState:
    """After `remind` or `on` was edited."""
    if memory.flapping or not memory.signature:
        return memory
    return _tell_latest(route, memory, memory.told_at)[0]
