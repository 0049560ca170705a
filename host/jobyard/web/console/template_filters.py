"""How values read on a page."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from markupsafe import Markup

from jobyard.model.run_status import FAILURES
from jobyard.model.timestamps import SECOND, Micros, from_datetime, rfc3339
from jobyard.model.units import format_size
from jobyard.web.console.notation import write_value

_TONES = {
    **dict.fromkeys([*FAILURES, "failing", "failed", "silent", "denied"], "bad"),
    **dict.fromkeys(["ok", "live", "loaded", "sent"], "good"),
    **dict.fromkeys(["warning", "draining", "refused", "missing"], "warn"),
    **dict.fromkeys(["stopped", "unloaded"], "off"),
    **dict.fromkeys(["queued", "pending"], "wait"),
    "started": "on",
    "late": "late",
    "running": "busy",
}


def tone(status: str) -> str:
    """Picks both the colour and the icon."""
    return _TONES.get(status, "void")


def time(instant: Micros | str | None, style: str = "moment") -> Markup:
    """In UTC, until the page's script puts it in the viewer's zone and in that `style`."""
    if instant is None:
        return Markup("&ndash;")
    text = rfc3339(from_datetime(datetime.fromisoformat(instant)) if isinstance(instant, str) else instant)
    shown = text[11:16] if style in ("clock", "day") else f"{text[:10]} {text[11:19]} UTC"
    return Markup('<time datetime="{}Z" data-as="{}">{}</time>').format(text[:23], style, shown)


def duration(seconds: float) -> str:
    if abs(seconds) < 0.9995:
        return f"{seconds * 1000:.{1 if abs(seconds) < 0.01 else 0}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def took(run: Any) -> str:
    if run.started_at is None or run.finished_at is None:
        return "\N{EN DASH}"
    return duration((run.finished_at - run.started_at) / SECOND)


def size(amount: float) -> str:
    return re.sub(r"(?<=\d)(?=[A-Z])", " ", format_size(amount))


def number(value: float) -> str:
    if not 0.01 <= abs(value) < 1e15:
        return f"{float(str(value)):.3g}"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    """Never rounded up to a hundred."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def tally(statuses: Sequence[str]) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(statuses).most_common())


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def pretty(value: object, length: int) -> str:
    """Stops a little past `length`: indentation can make a megabyte of JSON many times as long."""
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > length:
            break
    return text


def sentence(text: str) -> str:
    """A capital only for a plain word: a message may begin with the name of a job or a key."""
    first = text.partition(" ")[0]
    return text[:1].upper() + text[1:] if first.isalpha() else text


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def plain(value: object) -> str:
    return value if isinstance(value, str) and value else write_value(value)


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(tone, time, duration, took, size, number, percent, count, tally),
        *(clip, pretty, sentence, listed, plain),
    )
}
