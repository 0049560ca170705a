import os
import time
from types import SimpleNamespace

import pytest

from jobyard.model.config import LocalConfig
from jobyard.sources import DropFolder, drop_folder
from tests.support.hosts import job_source, plugin_zip
from tests.support.receivers import Webhook
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def host(shared_host):
    return shared_host


def loaded(host, name):
    wait_for(lambda: host.request("GET", f"/plugins/{name}", "any").ok, what=f"{name} to load")
    return host.items(f"/plugins/{name}/releases")


def seen_by_now(host):
    """Returns once the watcher has taken a later file, and so has checked all earlier ones."""
    (probe := host.home / "uploads" / "probe.zip").write_bytes(plugin_zip("probe"))
    wait_for(lambda: not probe.exists())


def test_a_large_zip_that_is_written_in_pieces_is_left_alone_until_it_is_whole(host):
    archive = plugin_zip("pieces", files={"ballast": os.urandom(20 * 2**20)})
    path = host.home / "uploads" / "pieces.zip"
    for start in range(0, len(archive), 8 * 2**20):
        assert start == 0 or path.exists()
        with path.open("ab") as file:
            file.write(archive[start : start + 8 * 2**20])
        seen_by_now(host)
    assert len(loaded(host, "pieces")) == 1
    wait_for(lambda: not path.exists())
    assert not list(path.parent.glob("rejected/pieces*"))


def test_a_file_that_is_still_open_is_not_taken_though_it_looks_whole(host):
    path = host.home / "uploads" / "open.zip"
    with path.open("wb") as file:
        file.write(plugin_zip("open"))
        file.flush()
        seen_by_now(host)
        assert path.exists()
    loaded(host, "open")


@pytest.mark.parametrize("temporary", ["a.zip.part", "b.zip.crdownload", ".c.zip.Xy12"])
def test_a_temporary_name_is_left_alone_and_loaded_once_renamed(host, temporary):
    name = "renamed_" + temporary.strip(".")[0]
    (path := host.home / "uploads" / temporary).write_bytes(plugin_zip(name))
    seen_by_now(host)
    host.get(f"/plugins/{name}", 404)
    path.rename(path.with_name(f"{name}.zip"))
    assert len(loaded(host, name)) == 1


def test_a_new_file_of_the_same_name_is_not_deleted_unread(host, tmp_path):
    importing, go = tmp_path / "importing", tmp_path / "go"
    stalls = f"open({str(importing)!r}, 'w').close()\nwhile not os.path.exists({str(go)!r}): time.sleep(0.01)"
    (path := host.home / "uploads" / "twice.zip").write_bytes(plugin_zip("twice", version="1", extra=stalls))
    wait_for(importing.exists)
    path.write_bytes(plugin_zip("twice", version="2"))
    go.touch()
    wait_for(lambda: [release["version"] for release in loaded(host, "twice")] == ["2", "1"])


def test_of_thirty_that_land_at_once_the_bad_one_is_rejected_with_its_reason_and_an_alert(host):
    uploads = host.home / "uploads"
    with Webhook() as hook:
        host.put("/groups/default/notifiers/ops", {"kind": "webhook", "url": hook.url})
        for number in range(30):
            (uploads / f"many{number}.zip").write_bytes(
                plugin_zip(f"many{number}", timeout=5 if number == 13 else "5s")
            )
        wait_for(lambda: not list(uploads.glob("many*")), 90)
        [alert] = hook.wait()
        host.delete("/groups/default/notifiers/ops")
    assert len([plugin for plugin in host.items("/plugins") if plugin["name"].startswith("many")]) == 29
    assert (uploads / "rejected" / "many13.zip").exists()
    assert "has no unit" in (uploads / "rejected" / "many13.zip.txt").read_text()
    assert alert["event"] == "host" and "many13.zip" in alert["message"]


def test_what_was_dropped_while_the_host_was_down_is_loaded_the_oldest_first(new_host):
    host = new_host()
    (uploads := host.home / "uploads").mkdir()
    for age, name, version in [(20, "z.zip", "1"), (10, "a.zip", "2")]:
        (uploads / name).write_bytes(plugin_zip("early", version=version))
        os.utime(uploads / name, (time.time() - age,) * 2)
    (uploads / "script.py").write_text(job_source())
    host.start()
    wait_for(lambda: not list(uploads.iterdir()))
    assert {plugin["name"]: plugin["version"] for plugin in host.items("/plugins")} == {
        "early": "2",
        "script": "0",
    }


@pytest.fixture
def offered(tmp_path, monkeypatch):
    """A drop folder, and the names of the files that it goes on to upload."""
    names = []
    monkeypatch.setattr(DropFolder, "_upload", lambda _, path, stamp: names.append(path.name))
    return DropFolder(SimpleNamespace(config=LocalConfig()), tmp_path), names


def test_a_zip_that_is_cut_short_outlasts_a_long_stall_but_is_not_kept_for_ever(
    offered, tmp_path, monkeypatch
):
    folder, names = offered
    (tmp_path / "cut.zip").write_bytes(plugin_zip("cut")[:-30])
    for now, expected in [(0, []), (15, []), (30, ["cut.zip"])]:
        monkeypatch.setattr(drop_folder, "time", SimpleNamespace(monotonic=lambda now=now: now))
        folder.check()
        assert names == expected


def test_a_folder_that_sends_no_events_is_still_polled(offered, tmp_path, monkeypatch):
    folder, names = offered
    monkeypatch.setattr(folder, "on_any_event", lambda event: None)
    (tmp_path / "first.zip").write_bytes(plugin_zip("first"))
    with folder:
        wait_for(lambda: names)
        (tmp_path / "quiet.zip").write_bytes(plugin_zip("quiet"))
        wait_for(lambda: "quiet.zip" in names)
