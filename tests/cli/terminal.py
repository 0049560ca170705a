"""The command line in a process of its own, on a real terminal of 80 columns."""

import os
import re
import select
import subprocess
from contextlib import suppress

import pytest

from tests.support.hosts import JOBYARD
from tests.support.waiting import wait_for

termios = pytest.importorskip("termios", reason="this system has no pseudo-terminals")


class Terminal:
    def __init__(self, host, *arguments):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        unset = ("COLUMNS", "LINES", "NO_COLOR")
        self.process = subprocess.Popen(
            [*JOBYARD, *map(str, arguments)],
            env={name: value for name, value in host.environment().items() if name not in unset}
            | {"TERM": "xterm"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,  # or a prompt would go to the terminal that runs the tests
        )
        os.close(theirs)
        self.raw = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def text(self):
        """All that has been shown, without colours."""
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 2**16)):
                self.raw += data
        return re.sub(r"\x1b\[[0-9;]*m", "", self.raw.decode(errors="replace")).replace("\r\n", "\n")

    def wait_for(self, words):
        wait_for(lambda: words in self.text, 90, f"{words!r} on the terminal")

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def finish(self, expect=0):
        wait_for(lambda: (self.text, self.process.poll())[1] is not None, 90, "the command to end")
        assert self.process.returncode == expect, self.text
        return self.text
