"""Instants as whole microseconds since 1970, in UTC: exact, cheap, and the same in every database."""

import time
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

Micros = int
SECOND: Micros = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def wall_clock() -> Micros:
    return time.time_ns() // 1000


def micros(seconds: float) -> Micros:
    return round(seconds * SECOND)


def from_datetime(moment: datetime) -> Micros:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: Micros, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + timedelta(microseconds=instant)).astimezone(zone)


def rfc3339(instant: Micros) -> str:
    return to_datetime(instant).isoformat(timespec="microseconds").replace("+00:00", "Z")


def format_in_zone(instant: Micros, zone: str) -> str:
    """For a message. Like "2027-03-01 02:00 CET", with seconds only if there are any."""
    moment = to_datetime(instant, ZoneInfo(zone))
    return f"{moment:%Y-%m-%d %H:%M}{f':{moment:%S}' if moment.second else ''} {moment:%Z}"


FOREVER: Micros = 2**62
