"""Parses the `schedule` key into a timetable."""

import json
from datetime import date, time
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from jobyard.model.errors import Refused
from jobyard.model.tables import fold_keys
from jobyard.model.toml_values import read_value
from jobyard.schedules import value_parsers
from jobyard.schedules.calendar_days import to_date
from jobyard.schedules.descriptions import describe_except, format_day
from jobyard.schedules.extensions import parse_schedule
from jobyard.schedules.schedule_types import MIN_TIME, Interval
from jobyard.schedules.syntax import COMMON_KEYS, read_key
from jobyard.schedules.timetable import Timetable, TimetableEntry
from jobyard.schedules.zones import find_zone

_MAX_SCHEDULES = 100
_MAX_TEXT = 1000
_MAX_TOTAL_TEXT = 50_000

_EXAMPLES = '"0 6 * * mon-fri", "@every 90s" or { at = "08:00", days = "weekdays" }'


def parse_timetable(schedule: object, timezone: str) -> Timetable:
    """Reads one schedule or a list of them. Raises only `Refused`."""
    try:
        zone = find_zone(timezone)
    except Refused as error:
        raise Refused(str(error), path=("timezone",)) from None
    specs = schedule if isinstance(schedule, list | tuple) else [] if schedule is None else [schedule]
    entries, length = [], 0
    for index, spec in enumerate(specs):
        try:
            written = _as_json_text(spec)
            length += len(written)
            if index >= _MAX_SCHEDULES or length > _MAX_TOTAL_TEXT:
                raise Refused(
                    f"a job takes at most {_MAX_SCHEDULES} schedules, of {_MAX_TOTAL_TEXT:,} characters "
                    "in all; join them with lists and ranges, or split the job"
                )
            entries.append(_parse_entry(written, zone))
        except Refused as error:
            which = f"schedule {index + 1}" if len(specs) > 1 else "schedule"
            raise Refused(f"{which}: {error}", path=("schedule", index)) from None
    return Timetable(zone, tuple(dict.fromkeys(entry.key for entry in entries)), tuple(entries))


def parse_schedule_text(text: str) -> object:
    """The value of the `schedule` key for typed text: a plain schedule, or one in TOML or JSON."""
    text = text.strip()
    if not text.startswith(("{", "[", '"', "'")):
        return text or []
    if len(text) > _MAX_TOTAL_TEXT:
        raise Refused(f"the schedule is too long; use at most {_MAX_TOTAL_TEXT:,} characters")
    try:
        return read_value(text)
    except Refused as error:
        cause = str(error).rpartition(": ")[2]
        raise Refused(
            f"{value_parsers.quoted(text)} cannot be read ({cause}); write it like {_EXAMPLES}"
        ) from None


def _iso(value: object) -> str:
    if not isinstance(value, date | time):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.isoformat()


def _as_json_text(spec: object) -> str:
    try:
        return json.dumps(spec, default=_iso, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"this cannot be a schedule ({error}); write it like {_EXAMPLES}") from None


@lru_cache(maxsize=4096)
def _parse_entry(written: str, zone: ZoneInfo) -> TimetableEntry:
    try:
        spec = json.loads(written)
        if isinstance(spec, str):
            return _build_entry(_clean_text(spec), {}, zone)
        if not isinstance(spec, dict):
            raise Refused(f"{value_parsers.quoted(spec)} is not a schedule; write it like {_EXAMPLES}")
        table = {key: value for key, value in fold_keys(spec).items() if value is not None}
        common = {key: table.pop(key) for key in COMMON_KEYS if key in table}
        if isinstance(table.get("cron"), str):
            table["cron"] = _clean_text(table["cron"])
        return _build_entry(table, common, zone)
    except RecursionError:
        raise Refused(f"it is nested too deeply; write it like {_EXAMPLES}") from None


def _clean_text(text: str) -> str:
    if len(text := " ".join(text.split())) > _MAX_TEXT:
        raise Refused(f"{value_parsers.quoted(text)} is too long; use at most {_MAX_TEXT:,} characters")
    return text


def _build_entry(spec: str | dict[str, Any], common: dict[str, Any], zone: ZoneInfo) -> TimetableEntry:
    if "timezone" in common:
        zone = read_key(common, "timezone", find_zone)
    excepted = read_key(common, "except", value_parsers.parse_days) if "except" in common else frozenset()
    until = read_key(common, "until", value_parsers.parse_day) if "until" in common else None
    schedule = parse_schedule(spec, zone)
    key, phrase = schedule.text, schedule.description
    if excepted:
        key += " except " + ",".join(str(to_date(day)) for day in sorted(excepted))
        phrase += f", {describe_except(excepted)}"
    if until is not None:
        key += f" until {to_date(until)}"
        phrase += f", until {format_day(until)}"
    if key != schedule.text or not isinstance(schedule, Interval):
        key += f" in {zone.key}"
        phrase += f" ({zone.key})" if "timezone" in common else ""
    entry = TimetableEntry(schedule, zone, excepted, until, key, phrase)
    if not schedule.counts_from_anchor and entry.next_after(MIN_TIME, MIN_TIME) is None:
        fix = "choose a day that those months have"
        if schedule.next_instant(MIN_TIME, MIN_TIME) is not None:
            fix = "until and except leave it no day; change them"
        raise Refused(f"it never fires ({phrase}); {fix}")
    return entry
