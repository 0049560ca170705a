from datetime import datetime

from jobyard.model.timestamps import from_datetime, to_datetime
from jobyard.schedules import find_zone, parse_timetable


def instant(text, zone="UTC"):
    moment = datetime.fromisoformat(text)
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=find_zone(zone)))


def local_times(schedule, after, count, zone="UTC", style="%Y-%m-%d %H:%M"):
    """The next times as the zone's clocks show them."""
    timetable = parse_timetable(schedule, zone)
    times = timetable.upcoming(instant(after, zone), count)
    return [to_datetime(time, timetable.zone).strftime(style) for time in times]
