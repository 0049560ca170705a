"""The API's values in a person's words."""

import sys
from collections.abc import Sequence
from datetime import datetime

from jobyard.cli.output import Coloured
from jobyard.model.run_status import FAILURES
from jobyard.model.units import format_duration

_COLOURS: dict[str, str] = {
    **dict.fromkeys(["ok", "live", "loaded", "started", "sent"], "green"),
    **dict.fromkeys(["warning", "stopped", "unloaded", "draining", "pending", "refused"], "yellow"),
    **dict.fromkeys([*FAILURES, "failed", "late", "silent", "denied"], "red"),
    **dict.fromkeys(["running", "queued"], "cyan"),
}
_MOST_NAMED = 12
SHORT_RELEASE = 12


def coloured(state: str, text: str | None = None) -> Coloured:
    return Coloured(text or state, _COLOURS.get(state))


def when(instant: str) -> str:
    """In the viewer's zone, which is shown."""
    return f"{_local(instant):%Y-%m-%d %H:%M:%S %Z}"


def time_cell(instant: str | None) -> str | None:
    """A terminal is short of room, so there today's times go without their date, and near ones without a year."""
    if instant is None:
        return None
    if not sys.stdout.isatty():
        return when(instant)
    moment = _local(instant)
    days = abs((moment.date() - datetime.now().astimezone().date()).days)
    return moment.strftime(
        "%H:%M:%S %Z" if days == 0 else "%b %d %H:%M %Z" if days < 180 else "%Y-%m-%d %H:%M %Z"
    )


def _local(instant: str) -> datetime:
    moment = datetime.fromisoformat(instant)
    try:
        return moment.astimezone()
    except (OverflowError, OSError, ValueError):  # at the ends of the calendar
        return moment


def seconds_between(start: str, end: str) -> float:
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def length(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    return format_duration(round(seconds) if seconds < 3600 else round(seconds / 60) * 60)


def ago(instant: str, now: str) -> str:
    seconds = max(seconds_between(instant, now), 0)
    for unit, size in [("d", 86_400), ("h", 3600), ("m", 60)]:
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit} ago"
    return f"{seconds:.0f}s ago"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def gist(message: str, longest: int = 160) -> str:
    """Enough of a message for a row of a table."""
    return message if len(message) <= longest else message[: longest - 3] + "..."
