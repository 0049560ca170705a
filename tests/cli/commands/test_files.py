"""Listing and downloading a run's files, against a real host."""

from pathlib import Path

import pytest

from jobyard.cli.commands.files import _target
from jobyard.model.errors import Refused
from tests.support.hosts import plugin_zip

ATTACH = """
    for name, data in {'a b#%.csv': b'1,2\\r\\n', 'ü.bin': bytes(range(256)) * 1000}.items():
        (ctx.data_dir / 'draft').write_bytes(data)
        ctx.attach(ctx.data_dir / 'draft', name)
"""
FILES = {"a b#%.csv": b"1,2\r\n", "ü.bin": bytes(range(256)) * 1000}


@pytest.fixture(scope="module")
def run(shared_host):
    shared_host.upload(plugin_zip("report", ATTACH))
    return shared_host.run("report.job")["id"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_files_are_listed_and_downloaded(as_admin, run):
    assert (as_admin("files", run).out.splitlines(), contents(".")) == (list(FILES), {})
    assert as_admin("files", run, "ü.bin").out == "Saved ü.bin\n"
    assert contents(".") == {"ü.bin": FILES["ü.bin"]}
    assert as_admin("files", run, "-o", "new/folder", "--json").json["files"] == list(FILES)
    assert contents("new/folder") == FILES


def test_a_file_is_replaced_only_by_force_and_a_link_is_not_followed(as_admin, run):
    Path("out").mkdir()
    Path("precious").write_text("mine")
    Path("out/ü.bin").symlink_to("../precious")
    assert "--force" in as_admin("files", run, "-o", "out", expect=1).err
    assert contents("out") == {"ü.bin": b"mine"}
    as_admin("files", run, "-o", "out", "--force")
    assert (contents("out"), Path("precious").read_text()) == (FILES, "mine")


def test_a_wrong_name_or_folder_says_why(as_admin, shared_host, run):
    assert "it has a b#%.csv, ü.bin" in as_admin("files", run, "../other", expect=1).err
    Path("taken").touch()
    assert "cannot write" in as_admin("files", run, "-o", "taken", expect=1).err
    shared_host.upload(plugin_zip("bare"))
    assert "has no files" in as_admin("files", shared_host.run("bare.job")["id"]).out


@pytest.mark.parametrize("name", ["../up", "/root", "a/b", "..", ".", "", "a\0b"])
def test_a_name_from_the_host_is_never_a_path(tmp_path, name):
    with pytest.raises(Refused, match="cannot be a file's name"):
        _target(tmp_path, name, force=True)
