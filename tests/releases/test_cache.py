import errno
import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jobyard.model.errors import Unavailable
from jobyard.releases import integrity
from jobyard.releases.archives import unpacking
from tests.releases.samples import JOB, files_in
from tests.support.archives import link, make_zip, write_files

DATA = make_zip({"x.py": JOB, "data/a.txt": "1", "alias": link("x.py")})
DIGEST = hashlib.sha256(DATA).hexdigest()


def test_a_release_is_unpacked_once_whatever_it_is_called(plugin_store):
    assert plugin_store.cache.unpacked(DIGEST, "a.zip") is None
    root = plugin_store.unpack(DATA, "a.zip")
    assert plugin_store.cache.unpacked(DIGEST, "b.py") == root
    assert plugin_store.cache.unpack(Path("not read"), DIGEST, "b.zip") == root


def test_one_script_under_two_names_is_two_modules(plugin_store):
    first = plugin_store.unpack(JOB.encode(), "../Daily-Report 1.2 (1).py")
    second = plugin_store.unpack(JOB.encode(), "other.py")
    assert (os.listdir(first), os.listdir(second)) == (["daily_report.py"], ["other.py"])


@pytest.mark.parametrize(
    "deleted", [lambda root: root / "data", lambda root: root, lambda root: root.parents[1]]
)
def test_what_is_deleted_is_unpacked_again(plugin_store, deleted):
    expected = files_in(root := plugin_store.unpack(DATA))
    shutil.rmtree(deleted(root))
    assert plugin_store.cache.unpacked(DIGEST, "a.zip") is None
    assert files_in(plugin_store.unpack(DATA)) == expected


@pytest.mark.parametrize("lost", ["files/x.py", "seal.json"])
def test_data_lost_in_a_power_cut_is_noticed(plugin_store, monkeypatch, lost):
    root = plugin_store.unpack(DATA)
    monkeypatch.setattr(integrity, "current_boot", lambda: "after a clean restart")
    assert plugin_store.cache.unpacked(DIGEST, "a.zip") == root
    (root.parent / lost).write_bytes(bytes((root.parent / lost).stat().st_size))
    monkeypatch.setattr(integrity, "current_boot", lambda: "after a power cut")
    assert plugin_store.cache.unpacked(DIGEST, "a.zip") is None
    assert (plugin_store.unpack(DATA) / "x.py").read_text() == JOB


def test_a_full_disk_is_no_fault_of_the_upload(plugin_store, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(Unavailable, match="is full"), plugin_store.cache.scratch_file():
        full()
    monkeypatch.setattr(unpacking, "_write_file", full)
    with pytest.raises(Unavailable, match="is full"):
        plugin_store.unpack(DATA)
    assert plugin_store.contents() == []


def test_pruning_keeps_only_what_is_named_or_in_use(plugin_store):
    kept = plugin_store.unpack(DATA)
    plugin_store.unpack(JOB.encode(), "dropped.py")
    write_files(plugin_store.root, {".gitkeep": "", "work-0a/files/half.py": ""})
    with plugin_store.cache.scratch_file() as scratch:
        plugin_store.cache.prune([DIGEST], [])
        assert scratch.stat().st_mode & 0o077 == 0
    assert plugin_store.contents() == [".gitkeep", kept.parent.name]


def test_leftovers_are_cleared_even_before_the_store_exists(plugin_store):
    plugin_store.cache.clear_leftovers()
    kept = plugin_store.unpack(DATA)
    write_files(plugin_store.root, {"work-0a/files/half.py": ""})
    plugin_store.cache.clear_leftovers()
    assert plugin_store.contents() == [kept.parent.name]


def test_threads_unpack_and_prune_together(plugin_store):
    def upload(number):
        plugin_store.unpack(make_zip({"x.py": str(number % 3)}))
        plugin_store.cache.prune([DIGEST], [])
        return files_in(plugin_store.unpack(DATA))["x.py"]

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(upload, range(30))) == {JOB.encode()}
    plugin_store.cache.prune([DIGEST], [])
    assert len(plugin_store.contents()) == 1
