"""The CPU time and peak memory of one run, its finished children included."""

import contextlib
import os
import sys

import psutil

if sys.platform != "win32":
    from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage


class PortableMeter:
    """Misses a short peak of memory that is below an earlier run's. The keeper samples long runs."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._before = 0.0, 0

    def start(self) -> None:
        self._before = self._totals()

    def stop(self) -> tuple[float, int]:
        cpu, peak = self._totals()
        return cpu - self._before[0], max(
            self._process.memory_info().rss, peak if peak > self._before[1] else 0
        )

    def _totals(self) -> tuple[float, int]:
        if sys.platform == "win32":
            return sum(os.times()[:4]), self._process.memory_info().peak_wset
        own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
        unit = 1 if sys.platform == "darwin" else 1024
        return own[0] + own[1] + children[0] + children[1], own.ru_maxrss * unit


if sys.platform == "linux":

    class LinuxMeter:
        """Resets the kernel's high-water mark for each run. Made before confinement, which bars that file."""

        def __init__(self) -> None:
            self._status = os.open("/proc/self/status", os.O_RDONLY)
            self._reset: int | None = None
            with contextlib.suppress(OSError):
                self._reset = os.open("/proc/self/clear_refs", os.O_WRONLY)
            self._faults = -1
            self._resident = 0
            self._cpu = 0.0
            self._largest_child = 0

        def start(self) -> None:
            own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
            self._cpu = own[0] + own[1] + children[0] + children[1]
            self._largest_child = children.ru_maxrss
            if self._faults < 0:
                self._take_peak()

        def stop(self) -> tuple[float, int]:
            own, children = getrusage(RUSAGE_SELF), getrusage(RUSAGE_CHILDREN)
            faults = own.ru_minflt + own.ru_majflt
            # Memory cannot grow without a page fault, so a quick run needs no look at /proc.
            peak = self._resident if faults == self._faults else self._take_peak()
            self._faults = faults
            if children.ru_maxrss > self._largest_child:
                peak = max(peak, children.ru_maxrss * 1024)
            return own[0] + own[1] + children[0] + children[1] - self._cpu, peak

        def _take_peak(self) -> int:
            status = os.pread(self._status, 65536, 0)
            if self._reset is not None:
                os.write(self._reset, b"5")
            self._resident = _kibibytes(status, b"VmRSS:")
            return _kibibytes(status, b"VmHWM:") or self._resident


def _kibibytes(status: bytes, label: bytes) -> int:
    return int(status.partition(label)[2].partition(b"kB")[0] or 0) * 1024
