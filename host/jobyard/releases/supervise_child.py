"""A script that runs a command, and kills its process tree when standard input closes.

Only the host holds the other end of that pipe, so it closes however the host ends.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def _kill_tree_on_eof() -> None:
    os.read(0, 1)
    import psutil  # only now, so that a command starts sooner

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)  # orphans are still in the group
    os._exit(1)


def main() -> None:
    command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    threading.Thread(target=_kill_tree_on_eof).start()
    # The host reads this last line, then closes the pipe, which also ends what the command left running.
    os.write(1, b"\n\0%d\n" % command.wait())


if __name__ == "__main__":
    main()
