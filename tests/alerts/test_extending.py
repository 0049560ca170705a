"""Installs the examples of docs/extending.md as a package would be."""

import re
import socket
import sys
import tomllib
from pathlib import Path

import pytest

from jobyard.access.caller import Caller
from jobyard.alerts import check_notifier
from jobyard.engine.lifecycle_hooks import LifecycleHooks
from jobyard.hooks import manager
from jobyard.model.accounts import Role
from jobyard.model.errors import Refused
from jobyard.model.run import QueuedRun
from jobyard.model.run_status import Status
from jobyard.model.worker_events import RunResult
from jobyard.operations.notifiers.notifiers import put_notifier
from tests.schedules.helpers import local_times
from tests.support.waiting import wait_for

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    project = tomllib.loads(blocks("toml")[0])["project"]
    [(name, module)] = project["entry-points"]["jobyard"].items()
    info = tmp_path / "site" / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[jobyard]\n{name} = {module}\n")
    (info.parent / f"{module}.py").write_text("\n".join(blocks("python")))
    monkeypatch.syspath_prepend(info.parent)
    manager.cache_clear()
    yield
    manager.cache_clear()
    sys.modules.pop(module, None)


def test_an_installed_kind_of_notifier_gets_alerts(sqlite_harness):
    with socket.create_server(("127.0.0.1", 0)) as siren:
        sqlite_harness.secret("port", str(siren.getsockname()[1]))
        sqlite_harness.notifiers(ops={"kind": "siren", "host": "127.0.0.1", "port": {"secret": "port"}})
        sqlite_harness.start()
        sqlite_harness.run("critical", message="no rows")
        with siren.accept()[0] as connection:
            assert connection.recv(1000) == b"[jobyard] nightly critical: no rows\n"
    with pytest.raises(Refused, match='did you mean "port"'):
        check_notifier({"kind": "siren", "host": "example.com", "prot": 1})


def test_teams_may_use_only_a_kind_that_allows_it(sqlite_harness, monkeypatch):
    team, keys = Caller("pat", roles={"finance": Role.MAINTAINER}), {"kind": "siren", "host": "example.com"}
    assert put_notifier(sqlite_harness, team, "finance", "loud", keys).kind == "siren"
    monkeypatch.delattr("jobyard_extras.Siren.check_for_team")
    with pytest.raises(Refused, match="only an admin"):
        put_notifier(sqlite_harness, team, "finance", "loud", keys)


def test_an_installed_kind_of_schedule_fires():
    assert local_times({"even_weeks": "09:00"}, "2027-01-01", 2) == ["2027-01-11 09:00", "2027-01-25 09:00"]


def test_an_installed_hook_is_called_for_runs(caplog):
    LifecycleHooks(manager()).emit_run_events(
        [], [(QueuedRun(7, "nightly", "default", 0), RunResult(7, Status.OK, 0))]
    )
    wait_for(lambda: "run 7 of nightly ended ok" in caplog.text)
