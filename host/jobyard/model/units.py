"""Durations and sizes, as people write them."""

from jobyard.model.errors import Refused
from jobyard_sdk.units import Duration, Quantity, Size

_LONGEST_DURATION = 100 * 365 * 86_400


def _amount(kind: type[Quantity], value: object) -> float:
    try:
        return kind(value).amount
    except ValueError as error:
        raise Refused(str(error)) from None


def parse_duration(value: object) -> float:
    """Seconds in `"1h30m"`. A bare number is refused: nobody knows its unit."""
    seconds = _amount(Duration, value)
    if seconds > _LONGEST_DURATION:
        raise Refused(f'"{value}" is too long; use at most 100 years')
    return round(seconds, 6)


def parse_size(value: object) -> int:
    """Bytes in `"512MiB"`."""
    return int(_amount(Size, value))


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
    return str(Size.about(size))
