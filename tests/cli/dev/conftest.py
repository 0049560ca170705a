import os
import subprocess
import zipfile
from dataclasses import dataclass
from io import BytesIO

import psutil
import pytest

from tests.support.hosts import JOBYARD, is_alive, plugin_zip
from tests.support.waiting import wait_for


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


def write_plugin(workspace, *arguments, **options):
    zipfile.ZipFile(BytesIO(plugin_zip("p", *arguments, **options))).extractall(workspace.folder)


class Session:
    """Its output goes to a file in the very folder that it watches."""

    def __init__(self, workspace, *arguments):
        self._workspace = workspace
        self._log = workspace.folder / "dev.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*JOBYARD, "dev", *arguments],
                cwd=workspace.folder,
                env=workspace.environment() | {"API_KEY": "hunter2-hunter2"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def expect(self, text, after=""):
        wait_for(lambda: text in self.output[self.output.rindex(after) if after else 0 :], 60, text)

    def stop(self, send):
        """Returns its exit code, once it has left nothing."""
        descendants = [child.pid for child in psutil.Process(self.process.pid).children(recursive=True)]
        send(self.process.pid)
        code = self.process.wait(60)
        wait_for(lambda: not any(map(is_alive, descendants)), what="its processes to end")
        assert os.listdir(self._workspace.temp) == []
        return code


@pytest.fixture
def start(workspace):
    sessions = []

    def start(*arguments):
        sessions.append(Session(workspace, *arguments))
        return sessions[-1]

    yield start
    for session in sessions:
        session.process.kill()
        session.process.wait()
        print(session.output)
