"""One moment, as a person writes it."""

from datetime import datetime
from zoneinfo import ZoneInfo

from jobyard.model.errors import Refused
from jobyard.model.timestamps import Micros, from_datetime

_YEARS = range(1970, 9000)


def read_moment(text: str, zone: ZoneInfo, key: str) -> Micros:
    """ISO 8601, in `zone` unless it has an offset of its own. `key` names it in an error."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise Refused(f'{key}: {text[:60]!r} is not a time; write it like "2027-01-31T06:00"', path=(key,))
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=zone))
