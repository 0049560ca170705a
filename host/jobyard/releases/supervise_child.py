"""A script that runs a command, and kills all of it when its own input closes.

Only the host holds the other end of that pipe, so it closes however the host ends.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def _kill_all() -> None:
    import psutil  # only now, so that a command starts sooner

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)  # orphans are still in the group
    os._exit(1)


def _watch_host() -> None:
    os.read(0, 1)
    _kill_all()


def main() -> None:
    command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    watcher = threading.Thread(target=_watch_host)
    watcher.start()
    # The host reads this last line, then closes the pipe, which also ends what the command left running.
    os.write(1, b"\n\0%d\n" % command.wait())


if __name__ == "__main__":
    main()
