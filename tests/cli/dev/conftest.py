import os
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.hosts import JOBYARD


@dataclass
class Workspace:
    """An author's folder, with no host, and a temp folder of its own."""

    folder: object
    temp: object

    def environment(self):
        mine = {name: value for name, value in os.environ.items() if name not in _HOST_VARIABLES}
        return mine | {"TMPDIR": str(self.temp), "TZ": "UTC"}

    def cli(self, *arguments, expect=0, input="", env=None):
        """What it printed, on both streams."""
        done = subprocess.run(
            [*JOBYARD, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment() | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        assert os.listdir(self.temp) == []
        return done.stdout + done.stderr


_HOST_VARIABLES = ("JOBYARD_URL", "JOBYARD_TOKEN", "JOBYARD_HOME")


@pytest.fixture
def workspace(tmp_path, tmp_path_factory):
    (tmp_path / "workspace").mkdir()
    return Workspace(tmp_path / "workspace", tmp_path_factory.mktemp("t"))
