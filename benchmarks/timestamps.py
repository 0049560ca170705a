"""Reads the timestamps that the benchmark job writes."""

import time
from pathlib import Path


def read(path: Path, count: int, timeout: float = 120) -> list[tuple[float, float]]:
    """Each run's due and start times. It polls only the file's size, to use little CPU."""
    deadline = time.monotonic() + timeout
    while not path.exists() or path.stat().st_size < count * LINE_LENGTH:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} never got {count} lines")
        time.sleep(0.05)
    return [(float(due), float(started)) for due, started in map(str.split, path.read_text().splitlines())]


LINE_LENGTH = len(f"{time.time():.6f} {time.time():.6f}\n")


def lateness(path: Path, count: int, share: float) -> float:
    late = sorted(started - due for due, started in read(path, count)[:count])
    return late[round(share * (count - 1))]


def rate(path: Path, count: int) -> float:
    started = [started for _, started in read(path, count)]
    return (count - 1) / (max(started) - min(started))


def span(path: Path, count: int) -> float:
    """From the first run to the last."""
    started = [started for _, started in read(path, count, timeout=500)]
    assert len(started) == count, "something ran twice"
    return max(started) - min(started)


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.time()))
