"""All the schedules of one job, as one series of times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from zoneinfo import ZoneInfo

from jobyard.model.timestamps import SECOND, Micros
from jobyard.schedules.days import Day
from jobyard.schedules.kinds import DAWN, HORIZON, BuiltInSchedule, OnTheClock
from jobyard.schedules.zones import DAY, first_instant, readings, wall_at

_MOST_IN_A_WINDOW = 32


class TimetableEntry:
    """One schedule with its `except` and `until`. Jobs with equal schedules share it."""

    def __init__(
        self,
        kind: BuiltInSchedule,
        zone: ZoneInfo,
        excepted: frozenset[Day],
        until: Day | None,
        key: str,
        words: str,
    ) -> None:
        self.key = key
        self.words = words
        if isinstance(kind, OnTheClock):  # Only it knows on which day a window opened.
            kind, excepted = replace(kind, excepted=excepted), frozenset()
        self._kind = kind
        self._zone = zone
        self._excepted = excepted
        self._end = HORIZON
        if until is not None and (midnight := (until + 1) * DAY) < HORIZON:
            self._end = first_instant(max(midnight, DAWN), zone)
        # One tuple, replaced whole, so that threads never see half an answer.
        self._last: tuple[Micros, Micros, Micros | None] = (HORIZON, 0, None)

    def next_after(self, after: Micros, anchor: Micros) -> Micros | None:
        if after < anchor:
            after = anchor
        if not self._kind.counts_from_anchor:
            anchor = 0
        asked, anchored, answer = self._last
        if (
            asked <= after
            and anchored == anchor
            and (after < answer if answer is not None else after == asked)
        ):
            return answer
        answer = self._search(max(after, DAWN), anchor)
        self._last = (after, anchor, answer)
        return answer

    def _search(self, after: Micros, anchor: Micros) -> Micros | None:
        while after < self._end:
            instant = self._kind.next_instant(after, anchor)
            if instant is None or instant >= self._end:
                break
            if not self._excepted or (day := wall_at(instant, self._zone) // DAY) not in self._excepted:
                return instant
            midnight = (day + 1) * DAY
            after = first_instant(midnight, self._zone) - 1
            if after < instant:  # The clocks went back across midnight.
                after = readings(midnight, self._zone)[1] - 1
        return None


@dataclass(frozen=True)
class Timetable:
    """Anchors say, by key, when the job began to follow each schedule. A missing one is taken as `after`."""

    zone: ZoneInfo
    keys: tuple[str, ...]
    _entries: Sequence[TimetableEntry]

    def next_after(self, after: Micros, anchors: Mapping[str, Micros]) -> Micros | None:
        """The first fire time later than `after`. No schedule fires at or before its anchor."""
        earliest = None
        for entry in self._entries:
            instant = entry.next_after(after, anchors.get(entry.key, after))
            if instant is not None and (earliest is None or instant < earliest):
                earliest = instant
        return earliest

    def upcoming(self, after: Micros, count: int) -> list[Micros]:
        """The first times of a job that starts at `after`."""
        return list(islice(self._between(after, HORIZON, dict.fromkeys(self.keys, after)), count))

    def last_times(
        self, after: Micros, until: Micros, anchors: Mapping[str, Micros], count: int
    ) -> list[Micros]:
        """The latest `count` fire times in (after, until], oldest first."""
        anchors = {key: anchors.get(key, after) for key in self.keys}
        newest_first: list[Micros] = []
        width = SECOND
        # Windows step back from `until`. They widen over quiet spans, and narrow again on a busy one.
        while until > after and len(newest_first) < count:
            start = max(after, until - width)
            times = list(islice(self._between(start, until, anchors), _MOST_IN_A_WINDOW + 1))
            if len(times) > _MOST_IN_A_WINDOW:
                width = min((until - start) // 2, until - times[-1] + 1)
                continue
            newest_first += reversed(times)
            until = start
            if len(times) < _MOST_IN_A_WINDOW // 2:
                width *= 2
        return newest_first[:count][::-1]

    def describe(self) -> str:
        first, *others = dict.fromkeys(entry.words for entry in self._entries) or ["On demand"]
        return "; ".join([first, *(words[:1].lower() + words[1:] for words in others)])

    def _between(self, after: Micros, until: Micros, anchors: Mapping[str, Micros]) -> Iterator[Micros]:
        while (instant := self.next_after(after, anchors)) is not None and instant <= until:
            yield instant
            after = instant
