import gzip
import io
import os
import shutil
import socket
import sqlite3
import tarfile
from contextlib import closing

import pytest

from jobyard.access.vault import new_key
from jobyard.app.backup import safe_walk
from jobyard.app.backup.create import LABEL
from jobyard.model.errors import Conflict, JobyardError, Refused
from jobyard.store import Store
from tests.cli.in_process import call
from tests.support.hosts import Api, Host, plugin_zip

BODY = """
if ctx.job == "p.slow":
    ctx.sleep(300)
ctx.state["n"] = ctx.state.get("n", 0) + 1
with open("tally", "a") as tally:
    tally.write("x")
print("logged")
return [ctx.state["n"], open("tally").read(), os.environ["KEY"][::-1]]
"""
CONFIG = '[jobs."p.job"]\ntimeout = "7m"\n'
KEY = new_key()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("JOBYARD_DATABASE", "JOBYARD_SECRET_KEY"):
        monkeypatch.delenv(name, raising=False)


def populate(host):
    host.put("/groups/default/secrets/key", {"value": "open sesame"})
    for version in ("1", "2"):
        host.upload(
            plugin_zip(
                "p", BODY, version=version, jobs={"job": {}, "slow": {}}, env={"KEY": {"secret": "key"}}
            )
        )
    host.ann = host.member("ann", default="viewer").token
    host.first = host.run("p.job")
    host.slow = host.wait_for_status(host.run("p.slow", wait=False), "running")
    return host


def assert_carries_on(host, old):
    assert Api(host, old.ann).log(old.first) == "logged\n"
    assert host.get(f"/runs/{old.first['id']}") == old.first
    assert host.get(f"/runs/{old.slow['id']}")["status"] == "lost"
    assert [release["version"] for release in host.items("/plugins/p/releases")] == ["2", "1"]
    assert host.job("p.job")["timeout"] == "7m"
    assert host.run("p.job")["value"] == [2, "xx", "emases nepo"]
    assert [each["state"] for each in host.items("/hosts")] == ["live"]
    assert host.problems() == []


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A host that keeps running, with a run under way."""
    host = Host(tmp_path_factory.mktemp("old") / "home", "--name", "old", config=CONFIG)
    try:
        yield populate(host.start())
    finally:
        host.close()


@pytest.fixture(scope="module")
def backup(old, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    (folder / "outside").write_text("not a plugin's")
    data = old.data_dir("p")
    (data / "link").symlink_to(folder)
    (data / "empty").mkdir()
    (data / os.fsdecode(b"caf\xe9.sh")).touch(0o700)
    os.mkfifo(data / "fifo")
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as patch:
        patch.chdir(data)
        listener.bind("socket")
    call("backup", folder / "backup", "--home", old.home)
    assert sorted(os.listdir(folder)) == ["backup", "outside"]
    return folder / "backup"


def test_everything_comes_back_paused(old, backup, new_host):
    assert backup.stat().st_mode & 0o777 == 0o600
    assert b"not a plugin's" not in gzip.decompress(backup.read_bytes())
    new = new_host("--name", "new")
    call("restore", backup, "--home", new.home)
    data = new.data_dir("p")
    assert sorted(os.listdir(os.fsencode(data))) == [b"caf\xe9.sh", b"empty", b"link", b"tally"]
    assert (data / "link").readlink() == backup.parent
    assert os.access(data / os.fsdecode(b"caf\xe9.sh"), os.X_OK)
    assert (new.home / "state").stat().st_mode & 0o777 == 0o700
    new.start()
    assert new.token == old.token
    assert new.get("/status")["pause"] == {"paused": True, "until": None}
    assert_carries_on(new, old)


def test_a_backup_goes_into_postgresql_and_back_under_other_names(old, backup, new_host, postgres, tmp_path):
    env = {"JOBYARD_DATABASE": postgres.new_database()}
    middle = new_host("--name", "middle", env=env)
    call("restore", backup, "--home", middle.home, env=env)
    env["JOBYARD_SECRET_KEY"] = (middle.home / "state/secret.key").read_text().strip()
    (middle.home / "state/secret.key").unlink()
    assert middle.start().get("/status")["pause"]["paused"]
    with pytest.raises(Refused, match="JOBYARD_DATABASE"):
        call("backup", tmp_path / "second", "--home", middle.home)
    with pytest.raises(Refused, match="--without-key"):
        call("backup", tmp_path / "second", "--home", middle.home, env=env | {"JOBYARD_SECRET_KEY": KEY})
    call("backup", tmp_path / "second", "--home", middle.home, env=env)

    with pytest.raises(Conflict, match="not empty"):
        call("restore", backup, "--home", tmp_path / "unused", env=env)
    assert not (tmp_path / "unused").exists()

    last = new_host("--name", "last")
    call("restore", tmp_path / "second", "--home", last.home)
    assert_carries_on(last.start(), old)
    with closing(Store(last.home / "state/jobyard.db")) as store, store.read() as tx:
        assert list(tx.cluster.config_files()) == [""]


def test_without_the_key_nothing_leads_to_it(old, tmp_path):
    call("backup", tmp_path / "backup", "--without-key", "--home", old.home)
    content = gzip.decompress((tmp_path / "backup").read_bytes())
    for name in ("secret.key", "admin.token"):
        assert (old.home / "state" / name).read_bytes().strip() not in content
    assert "no secret key" in call("restore", tmp_path / "backup", "--home", tmp_path / "home").stderr


def test_only_an_earlier_backup_is_replaced_and_only_by_a_whole_one(old, backup, tmp_path, monkeypatch):
    with pytest.raises(Conflict, match="not an earlier backup"):
        call("backup", old.home / "jobyard.toml", "--home", old.home)
    file = shutil.copy(backup, tmp_path / "nightly")
    call("backup", file, "--home", old.home)
    whole = file.read_bytes()

    def fill_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_disk)
    with pytest.raises(Refused, match="No space"):
        call("backup", file, "--home", old.home)
    assert (os.listdir(tmp_path), file.read_bytes()) == (["nightly"], whole)


def test_a_folder_that_is_no_home_is_not_backed_up(tmp_path):
    with pytest.raises(Refused, match="--home"):
        call("backup", tmp_path / "backup", "--home", tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("was", ["file", "folder"])
@pytest.mark.parametrize("becomes", ["link", "fifo"])
def test_what_is_swapped_after_it_was_looked_at_is_not_followed(tmp_path, monkeypatch, was, becomes):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").touch()
    (data := tmp_path / "data").mkdir()
    entry, target = data / "entry", tmp_path / ("outside/file" if was == "file" else "outside")
    entry.touch() if was == "file" else entry.mkdir()
    look = safe_walk._status

    def look_then_swap(folder, name):
        status = look(folder, name)
        entry.rename(tmp_path / "away")
        entry.symlink_to(target) if becomes == "link" else os.mkfifo(entry)
        return status

    monkeypatch.setattr(safe_walk, "_status", look_then_swap)
    assert [found for found in safe_walk.walk(data) if isinstance(found, safe_walk.WalkEntry)] == []


def rewritten(backup, replace=None, add=()):
    output = io.BytesIO()
    with tarfile.open(backup) as source, tarfile.open(fileobj=output, mode="w:gz") as target:
        for entry in source:
            data = source.extractfile(entry).read() if entry.isfile() else b""
            data = (replace or {}).get(entry.name, lambda same: same)(data)
            entry.size = len(data)
            target.addfile(entry, io.BytesIO(data))
        for name in add:
            target.addfile(tarfile.TarInfo(name))
    return output.getvalue()


def with_newer_schema(database):
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(database[:18] + b"\1\1" + database[20:])  # out of WAL mode, which memory cannot have
        db.execute("UPDATE alembic_version SET version_num = '9999'")
        db.commit()
        return db.serialize()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


SPOILED = {
    "text": (lambda file: b"hello", "not a jobyard backup"),
    "half": (lambda file: file.read_bytes()[: file.stat().st_size // 2], "damaged"),
    "last byte": (lambda file: file.read_bytes()[:-1], "damaged"),
    "checksum": (lambda file: flipped(file.read_bytes(), -6), "damaged"),
    "format": (lambda file: rewritten(file, {LABEL: lambda _: b'{"format": 99}'}), "newer"),
    "schema": (lambda file: rewritten(file, {"state/jobyard.db": with_newer_schema}), "newer"),
    "up": (lambda file: rewritten(file, add=["state/data/../../../../escaped"]), "no place"),
    "absolute": (lambda file: rewritten(file, add=[str(file.parent / "escaped")]), "no place"),
    "through a link": (lambda file: rewritten(file, add=["state/data/default/p/link/escaped"]), "no place"),
    "onto a link": (lambda file: rewritten(file, add=["state/data/default/p/link"]), "twice"),
}


@pytest.mark.parametrize("how", SPOILED)
def test_a_spoiled_backup_restores_nothing(backup, tmp_path, how):
    spoil, cause = SPOILED[how]
    (tmp_path / "spoiled").write_bytes(spoil(backup))
    with pytest.raises(JobyardError, match=cause):
        call("restore", tmp_path / "spoiled", "--home", tmp_path / "new/home")
    assert os.listdir(tmp_path) == ["spoiled"]
    assert not (backup.parent / "escaped").exists()


def test_a_home_that_is_in_use_or_has_another_config_is_left_alone(old, backup, tmp_path):
    with pytest.raises(Conflict, match="not an empty home"):
        call("restore", backup, "--home", old.home)
    (tmp_path / "jobyard.toml").write_text("# mine")
    with pytest.raises(Conflict, match="differs"):
        call("restore", backup, "--home", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("jobyard.toml", "# mine")]


def test_a_killed_hosts_database_is_copied_and_serves_under_another_name(new_host, postgres, tmp_path):
    first = populate(new_host("--name", "first", config=CONFIG).start())
    url = postgres.new_database()
    with pytest.raises(Conflict, match="is running"):
        call("copy-database", "--to", url, "--home", first.home)
    first.kill()
    with pytest.raises(JobyardError) as refusal:
        call("copy-database", "--to", url.replace(postgres.password, "not-this-one"), "--home", first.home)
    assert "not-this-one" not in str(refusal.value)

    printed = call("copy-database", "--home", first.home, env={"JOBYARD_DATABASE": url}).output
    assert ("secret.key" in printed, postgres.password in printed) == (True, False)
    with pytest.raises(Conflict, match="not empty"):
        call("copy-database", "--to", url, "--home", first.home)
    with pytest.raises(Refused, match="was moved"):
        call("backup", tmp_path / "stale", "--home", first.home)
    assert first.start().get("/status")["pause"]["paused"], "it would run every job a second time"
    first.stop()

    second = new_host("--name", "second", home=first.home, env={"JOBYARD_DATABASE": url}).start()
    assert not second.get("/status")["pause"]["paused"]
    assert_carries_on(second, first)


def test_a_clusters_other_config_files_are_handed_over_to_a_lone_host(new_host, tmp_path):
    home = new_host(config="# of b").home
    (home / "state").mkdir()
    with closing(Store(home / "state/jobyard.db")) as store:
        store.migrate("UTC")
        with store.write() as tx:
            for name in ("a", "b"):
                tx.cluster.put_config_file(name, f"# of {name}", {})
    call("backup", tmp_path / "backup", "--home", home)
    assert "jobyard.a.toml" in call("restore", tmp_path / "backup", "--home", tmp_path / "lone").stderr
    assert (tmp_path / "lone/state/jobyard.a.toml").read_text() == "# of a\n"
    with closing(Store(tmp_path / "lone/state/jobyard.db")) as store, store.read() as tx:
        assert tx.cluster.config_files() == {"": ("# of b", {})}


def test_data_that_cannot_be_read_fails_the_command_but_the_rest_is_saved(old, tmp_path):
    (old.data_dir("deep") / ("d/" * 120)).mkdir(parents=True)
    try:
        with pytest.raises(Refused, match="lacks what could not be read"):
            call("backup", tmp_path / "backup", "--home", old.home)
    finally:
        shutil.rmtree(old.data_dir("deep"))
    call("restore", tmp_path / "backup", "--home", tmp_path / "home")
    assert (tmp_path / "home/state/data/default/p/tally").read_text() == "x"


def test_a_restore_that_fails_at_its_last_step_takes_everything_back(backup, tmp_path, monkeypatch):
    rename = os.rename

    def refuse_database(source, target):
        if str(target).endswith("jobyard.db"):
            raise OSError(5, "Input/output error")
        rename(source, target)

    (tmp_path / "state").mkdir()
    with monkeypatch.context() as patch, pytest.raises(Refused, match="nothing was restored"):
        patch.setattr(os, "rename", refuse_database)
        call("restore", backup, "--home", tmp_path)
    assert {path.name for path in tmp_path.rglob("*")} <= {"state", "host.lock", "host.pid"}
    call("restore", backup, "--home", tmp_path)
