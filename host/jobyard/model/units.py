"""Durations and sizes, as people write them."""

import re

from jobyard.model.errors import Refused

_SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86_400, "d day days"),
        (604_800, "w week weeks"),
    ]
    for spelling in spellings.split()
}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("ib", 1024), ("b", 1000)]
}
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([a-z]+)\s*")
_LONGEST_DURATION = 100 * 365 * 86_400


def _total(value: object, units: dict[str, float] | dict[str, int], what: str, examples: str) -> float:
    text = str(value).strip().lower()[:100]
    if re.fullmatch(r"[0-9.]+", text):
        raise Refused(f"{text} has no unit; write " + examples.format(text))
    parts = _AMOUNT.findall(text)
    if (
        not isinstance(value, str)
        or not parts
        or _AMOUNT.sub("", text)
        or any(u not in units for _, u in parts)
    ):
        raise Refused(f"{text!r} is not a {what}; write it like " + examples.format(30))
    return sum(float(amount) * units[unit] for amount, unit in parts)


def parse_duration(value: object) -> float:
    """Seconds in `"1h30m"`. A bare number is refused: nobody knows its unit."""
    seconds = _total(value, _SECONDS, "duration", '"{0}s", "{0}m" or "{0}h"')
    if seconds > _LONGEST_DURATION:
        raise Refused(f'"{value}" is too long; use at most 100 years')
    return round(seconds, 6)


def parse_size(value: object) -> int:
    """Bytes in `"512MiB"`."""
    return int(_total(value, _BYTES, "size", '"{0}MiB" or "{0}GiB"'))


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`, to the millisecond."""
    rest = round(seconds * 1000)
    parts = []
    for unit, length in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]:
        count, rest = divmod(rest, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_size(size: float) -> str:
    for unit, length in [("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)]:
        if size >= length:
            return f"{size / length:.1f}".removesuffix(".0") + unit
    return f"{size:.0f}B"
