"""Time zones by name, and conversion between instants and wall-clock times."""

import logging
from bisect import bisect_left
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from jobyard.model.errors import Refused
from jobyard.model.timestamps import SECOND, Micros, to_datetime

log = logging.getLogger("jobyard.schedules")

# What a clock shows, as microseconds since it showed 1970-01-01 00:00. Every day of it has 24 hours.
WallTime = int
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_WALL_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_MICROSECOND = timedelta(microseconds=1)


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" would mean another zone on each host of a cluster.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime", "Factory"})}


def find_zone(name: str) -> ZoneInfo:
    """The zone of an IANA name, in any letter case."""
    names = _zone_names()
    plain = "/".join("_".join(part.split()) for part in str(name)[:100].lower().split("/"))
    if plain in names:
        return ZoneInfo(names[plain])
    by_city = {key.rpartition("/")[2]: known for key, known in reversed(names.items())}
    close = get_close_matches(plain.rpartition("/")[2], by_city, n=1, cutoff=0.75)
    # No hint for an offset: the sign of Etc/GMT+2 is the reverse of what people mean.
    fix = 'use an IANA name, like "Europe/Berlin"'
    if close and plain[-1].isalpha():
        fix = f'did you mean "{by_city[close[0]]}"?'
    raise Refused(f"unknown time zone {str(name)[:100]!r}; {fix}")


def local_zone_name() -> str:
    """This machine's IANA name, or UTC when it has none."""
    try:
        return find_zone(tzlocal.get_localzone_name() or "").key
    except (Refused, LookupError, ValueError, OSError) as error:
        log.warning("cannot tell this machine's time zone (%s); using UTC. Set timezone in [host].", error)
        return "UTC"


def to_wall(moment: datetime) -> WallTime:
    return (moment.replace(tzinfo=None) - _WALL_EPOCH) // _MICROSECOND


def wall_at(instant: Micros, zone: ZoneInfo) -> WallTime:
    return to_wall(to_datetime(instant, zone))


def instants_of(wall: WallTime, zone: ZoneInfo) -> tuple[Micros, Micros]:
    """The instant of a wall time by the offset before a clock change, and by the one after it.

    They are equal on most days, in order for a repeated time, and out of order for a skipped one.
    """
    moment = _WALL_EPOCH + timedelta(microseconds=wall)
    before, after = zone.utcoffset(moment), zone.utcoffset(moment.replace(fold=1))
    assert before is not None and after is not None
    return wall - before // _MICROSECOND, wall - after // _MICROSECOND


def clock_change(earlier: Micros, later: Micros, zone: ZoneInfo) -> Micros:
    """The first instant with the new offset, given one on each side of a change."""
    old_offset = to_datetime(earlier, zone).utcoffset()
    seconds = range(earlier // SECOND * SECOND + SECOND, later + 1, SECOND)
    return seconds[bisect_left(seconds, True, key=lambda at: to_datetime(at, zone).utcoffset() != old_offset)]


def first_instant(wall: WallTime, zone: ZoneInfo) -> Micros:
    """When the clocks first reach a time: the first pass of a repeated one, the end of a skipped one."""
    first, second = instants_of(wall, zone)
    return first if first <= second else clock_change(second, first, zone)
