import io
import json
import sys
import time
from dataclasses import dataclass

import pytest

from jobyard.cli import main


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def row(self, first):
        """The words of the one line that begins with this word."""
        [words] = [words for words in map(str.split, self.out.splitlines()) if words[:1] == [first]]
        return words


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, which spares each call the start of Python."""
    for name in ("JOBYARD_URL", "JOBYARD_TOKEN", "JOBYARD_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer puts its own there
    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["jobyard", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        answer = Output(*capsys.readouterr())
        assert ending.value.code == expect, answer
        return answer

    return run


@pytest.fixture
def as_admin(call, shared_host, monkeypatch):
    """`call`, as the shared host's admin."""
    monkeypatch.setenv("JOBYARD_HOME", str(shared_host.home))
    return call


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()
