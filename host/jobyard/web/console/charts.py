"""The geometry of a job's charts, in percent of their width and height."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from jobyard.model.timestamps import SECOND, Micros
from jobyard.store.queries.history import Sample

MAX_RUNS = 60
_MIN_SLOTS = 20
_MAX_METRICS = 12
_MAX_VALUE = 1e300  # so that no difference overflows


class Point(NamedTuple):
    run: int
    status: str
    value: float
    x: float
    y: float  # from the top


class Chart(NamedTuple):
    name: str
    points: list[Point]
    low: float
    high: float
    step: float
    since: Micros
    until: Micros


def duration_chart(samples: Sequence[Sample]) -> Chart | None:
    """`samples` are the newest first."""
    readings = [(s, max(0, s.finished_at - s.started_at) / SECOND) for s in samples if s.started_at]
    return _chart("Duration", readings, 0, max(len(readings), _MIN_SLOTS)) if readings else None


def metric_charts(samples: Sequence[Sample]) -> list[Chart]:
    series: dict[str, list[tuple[Sample, float]]] = {}
    for sample in samples:
        for name, value in json.loads(sample.metrics or "{}").items():
            if abs(value) < _MAX_VALUE and (name in series or len(series) < _MAX_METRICS):
                series.setdefault(name, []).append((sample, value))
    return [_chart(name, found, min(v for _, v in found), len(found)) for name, found in series.items()]


def _chart(name: str, readings: list[tuple[Sample, float]], low: float, slots: int) -> Chart:
    high, step = max(value for _, value in readings), 100 / slots
    points = [
        Point(
            sample.id,
            sample.status,
            value,
            round(100 - (slot + 0.5) * step, 2),
            round(100 - 100 * (value - low) / (high - low), 2) if high > low else 50,
        )
        for slot, (sample, value) in enumerate(readings)
    ]
    return Chart(name, points[::-1], low, high, step, readings[-1][0].finished_at, readings[0][0].finished_at)
