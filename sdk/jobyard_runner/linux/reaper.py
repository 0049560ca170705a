"""The template's parent. With it, no two of the host, the guard and the template can die and leave an orphan."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection

import psutil

from jobyard_runner.linux import libc
from jobyard_runner.process_tree import kill_all

if sys.platform != "linux":
    raise ImportError("this module needs Linux")

# A service manager signals every process at once. It is for the host to wind things down.
NOT_FOR_US = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def fork_under_guard() -> int:
    """Returns only in the child, with a descriptor that reads as ended once the guard has died."""
    libc.adopt_orphans()
    for number in NOT_FOR_US:
        signal.signal(number, lambda *_: None)
    lifeline, held = os.pipe()
    if (template := os.fork()) == 0:
        os.close(held)
        return lifeline
    os.close(0)
    _, status = os.waitpid(template, 0)
    kill_children(spare=(), patience=10)
    os._exit(0 if status == 0 else 1)


def kill_children(spare: Collection[int], patience: float) -> None:
    """Their children become this process's own, so this goes on until whole trees are gone."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        children = [child for child in psutil.Process().children() if child.pid not in spare]
        if not children:
            return
        kill_all(children)
        time.sleep(0.001)
        for child in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
