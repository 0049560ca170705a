"""Parses the values inside a schedule: times of day, dates, and the names of days and months."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from zoneinfo import ZoneInfo

from jobyard.model.errors import Refused, did_you_mean
from jobyard.model.timestamps import SECOND, Micros, from_datetime, micros
from jobyard.model.units import parse_duration
from jobyard.schedules.calendar_days import MONTHS, WEEKDAYS, Day, MonthDay, WeekDay, to_day
from jobyard.schedules.zones import DAY, first_instant, wall_at

_MIN_INTERVAL = 10_000
_TIME = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2})(?:\.0+)?)?)?(am|pm)?")
_MOMENT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}[0-9:.]* ?(?:Z|[+-][0-9:]+)?)?")
_DASH = re.compile(r"[-\u2013\u2014]|\bto\b")
_DAY_GROUPS = {"weekdays": range(5), "weekends": range(5, 7), "everyday": range(7)}


def quoted(value: object) -> str:
    """A short, printable form of what somebody wrote."""
    text = str(value)
    shown = text[:60].encode("unicode_escape").decode() if not text[:60].isprintable() else text[:60]
    return f'"{shown}{"…" if len(text) > 60 else ""}"'


def plain(value: object) -> str:
    return " ".join(str(value).lower().split())


def items(value: object) -> list[str]:
    """The entries of a list, or of text with commas."""
    entries = value if isinstance(value, list) else [value]
    found = [plain(part) for entry in entries for part in str(entry).split(",")]
    if not found:
        raise Refused("the list is empty; fill it, or leave the key out")
    return found


def find_name(text: str, names: Sequence[str], what: str) -> int:
    """The position of a name that is written in full, or cut to three letters or more."""
    for index, name in enumerate(names):
        if len(text) >= 3 and name.lower().startswith(text):
            return index
    hint = did_you_mean(text, [name.lower() for name in names])
    example = f"; use a name from {names[0][:3].lower()} to {names[-1][:3].lower()}"
    raise Refused(f"unknown {what} {quoted(text)}{hint or example}")


def parse_interval(value: object) -> Micros:
    length = micros(round(parse_duration(value), 3))
    if length < _MIN_INTERVAL:
        raise Refused(f'the interval {quoted(value)} is too short; use "10ms" or more')
    return length


def parse_time(text: str) -> Micros:
    found = _TIME.fullmatch(text.replace(" ", ""))
    if found and (found[2] or found[4]):
        hour, minute, second = (int(part or 0) for part in found.groups()[:3])
        if minute < 60 and second < 60 and (1 <= hour <= 12 if found[4] else hour < 24):
            hour = hour % 12 + (12 if found[4] == "pm" else 0) if found[4] else hour
            return ((hour * 60 + minute) * 60 + second) * SECOND
    raise Refused(f'{quoted(text)} is not a time of day; write it like "08:30", from 00:00 to 23:59')


def parse_times(value: object) -> tuple[Micros, ...]:
    return tuple(sorted({parse_time(text) for text in items(value)}))


def parse_window(value: object) -> tuple[Micros, Micros]:
    """When a window opens and closes. The close is past 24:00 when the window crosses midnight."""
    ends = items(value if isinstance(value, list) else _DASH.split(plain(value)))
    if len(ends) != 2:
        raise Refused(f'{quoted(value)} is not a window; write it like "08:00-18:00"')
    opens, closes = parse_time(ends[0]), DAY if ends[1] == "24:00" else parse_time(ends[1])
    if opens == closes:
        raise Refused(f"{quoted(value)} opens and closes at once; for the whole day, leave between out")
    return opens, closes if closes > opens else closes + DAY


def _named_range(text: str, names: Sequence[str], what: str) -> list[int]:
    ends = [find_name(end.strip(), names, what) for end in _DASH.split(text, maxsplit=1)]
    return [(ends[0] + offset) % len(names) for offset in range((ends[-1] - ends[0]) % len(names) + 1)]


def parse_weekdays(value: object) -> frozenset[WeekDay]:
    numbers: set[int] = set()
    for text in items(value):
        word = text.replace(" ", "")
        if group := _DAY_GROUPS.get(word) or _DAY_GROUPS.get(word + "s"):
            numbers.update(group)
        elif word.startswith(("week", "every")):
            raise Refused(f"unknown days {quoted(text)}; use weekdays, weekends, everyday or names like mon")
        else:
            numbers.update(_named_range(text, WEEKDAYS, "day of the week"))
    return frozenset(WeekDay(number) for number in numbers)


def parse_months(value: object) -> frozenset[int]:
    numbers: set[int] = set()
    for text in items(value):
        if re.fullmatch(r"0?[1-9]|1[0-2]", text):
            numbers.add(int(text))
        else:
            numbers.update(index + 1 for index in _named_range(text, MONTHS, "month"))
    return frozenset(numbers)


def parse_dates(value: object) -> frozenset[MonthDay]:
    rules = set()
    for text in items(value):
        if not re.fullmatch(r"0?[1-9]|[12][0-9]|3[01]|last", text):
            raise Refused(f'{quoted(text)} is not a day of the month; use 1 to 31, or "last"')
        rules.add(MonthDay(0 if text == "last" else int(text)))
    return frozenset(rules)


def parse_moment(value: object) -> date | datetime:
    """An ISO 8601 date, with or without a time and an offset."""
    text = plain(value).upper()
    if not _MOMENT.fullmatch(text):
        raise Refused(f"{quoted(value)} is not a date; write it like 2027-01-31 or 2027-01-31T09:00:00")
    try:
        if len(text) == len("2027-01-31"):
            return date.fromisoformat(text)
        return datetime.fromisoformat(text[:11] + text[11:].replace(" ", ""))
    except ValueError as error:
        raise Refused(f"{quoted(value)} does not exist ({error}); write year-month-day") from None


def parse_day(value: object) -> Day:
    when = parse_moment(value)
    if isinstance(when, datetime):
        raise Refused(f"{quoted(value)} has a time of day; give the day alone, like {when.date()}")
    return to_day(when)


def parse_days(value: object) -> frozenset[Day]:
    return frozenset() if value == [] else frozenset(map(parse_day, items(value)))


def read_moment(text: str, zone: ZoneInfo, key: str) -> Micros:
    """ISO 8601, in `zone` unless it has an offset of its own. `key` names it in an error."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.year not in range(1970, 9000):
        raise Refused(f'{key}: {text[:60]!r} is not a time; write it like "2027-01-31T06:00"', path=(key,))
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def read_end(text: str, zone: ZoneInfo, key: str) -> Micros:
    """As `read_moment`, but a date stands for the last instant of that day."""
    start = read_moment(text, zone, key)
    if len(text.strip()) > len("2027-01-31"):
        return start
    return first_instant((wall_at(start, zone) // DAY + 1) * DAY, zone) - 1
