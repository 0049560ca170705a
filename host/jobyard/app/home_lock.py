"""Lets only one host run in a home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from jobyard.app.home import Home, read_optional
from jobyard.model.errors import Conflict


@contextmanager
def exclusive(home: Home) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    lock = FileLock(home.state / "host.lock", mode=0o600, thread_local=False)
    pid_file = home.state / "host.pid"
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        raise Conflict(
            f"a host is running on {home.root} already, as process {read_optional(pid_file)}; "
            "stop that one, or choose another --home"
        ) from None
    try:
        pid_file.write_text(str(os.getpid()), "utf-8")
        home.address.unlink(missing_ok=True)
        yield
    finally:
        home.address.unlink(missing_ok=True)
        lock.release()
