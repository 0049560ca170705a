"""The one job that every side runs, and reading what it wrote."""

import time
from pathlib import Path


def read(path: Path, count: int, timeout: float = 120) -> list[tuple[float, float]]:
    """Each run's due time and the time at which it was entered. It only looks at the size, to take no core."""
    deadline = time.monotonic() + timeout
    while not path.exists() or path.stat().st_size < count * LINE:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} never got {count} marks")
        time.sleep(0.05)
    return [(float(due), float(entered)) for due, entered in map(str.split, path.read_text().splitlines())]


LINE = len(f"{time.time():.6f} {time.time():.6f}\n")


def lateness(path: Path, count: int, share: float) -> float:
    late = sorted(entered - due for due, entered in read(path, count)[:count])
    return late[round(share * (count - 1))]


def rate(path: Path, count: int) -> float:
    entered = [entered for _, entered in read(path, count)]
    return (count - 1) / (max(entered) - min(entered))


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.time()))
