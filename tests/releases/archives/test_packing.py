import io
import os
import shutil
import zipfile

import pytest

from jobyard.model.errors import Refused
from jobyard.model.manifest import UploadFields
from jobyard.releases import bundled_plugins, example_plugins, pack, read_manifest, suggested_filename
from tests.releases.samples import JOB
from tests.support.archives import executable, link, make_zip, write_files


def packed(folder):
    buffer = io.BytesIO()
    result = pack(folder, buffer)
    return buffer.getvalue(), result


def names_in(data):
    return zipfile.ZipFile(io.BytesIO(data)).namelist()


def test_the_same_files_give_the_same_bytes(tmp_path):
    files = {"x.py": JOB, "b/c.txt": "1", "run.sh": executable("")}
    first = write_files(tmp_path / "first", files)
    second = write_files(tmp_path / "second", list(files.items())[::-1])
    os.utime(second / "x.py", (0, 0))
    (second / "b/c.txt").chmod(0o600)
    assert packed(first)[0] == packed(second)[0]


def test_secrets_and_ignored_files_are_left_out_with_the_reason(tmp_path):
    reasons = {
        ".env": "may hold secrets",
        ".git/": "version control",
        "__pycache__/": "a cache",
        "conf/.env.local": "may hold secrets",
        "jobyard.toml": "belongs to a jobyard host",
        "py311/": "a virtual environment",
        "state/": "belongs to a jobyard host",
    }
    names = [name for name in reasons if not name.endswith("/")]
    names += [".git/HEAD", "__pycache__/x.pyc", "py311/pyvenv.cfg", "state/secret.key", "app/state/x.py"]
    data, result = packed(write_files(tmp_path, dict.fromkeys(names, "") | {".gitignore": "!.env"}))
    assert names_in(data) == [".gitignore", "app/state/x.py"]
    assert (result.files, dict(result.left_out)) == (2, reasons)


def test_gitignore_files_apply_as_in_git(tmp_path):
    files = dict.fromkeys([".git/HEAD", "p/x.py", "p/a.key", "p/a.log", "p/out/x", "p/top"], "")
    files |= dict.fromkeys(["p/sub/keep.log", "p/sub/b.log", "p/sub/top"], "")
    files |= {".gitignore": "*.key", "p/sub/.gitignore": "!keep.log"}
    files["p/.gitignore"] = "*.log\r\nout/\r\n/top\r\n!\r\n.gitignore\r\n".encode("utf-8-sig")
    assert names_in(packed(write_files(tmp_path, files) / "p")[0]) == ["sub/keep.log", "sub/top", "x.py"]


def test_earlier_output_is_left_out_but_other_zips_are_not(tmp_path):
    write_files(tmp_path, {"x.py": JOB, "data.zip": make_zip({"a": ""})})
    for name in ["one.zip", "two.bin"]:
        with (tmp_path / name).open("wb") as target:
            pack(tmp_path, target)
    assert names_in((tmp_path / "two.bin").read_bytes()) == ["data.zip", "x.py"]
    assert (tmp_path / "one.zip").read_bytes() == (tmp_path / "two.bin").read_bytes()


def test_only_links_to_packed_files_are_packed(plugin_store, tmp_path):
    files = {
        "secret": "",
        "p/run.sh": executable("1"),
        "p/.env": "",
        "p/sub/in": link(f"{tmp_path}/p/run.sh"),
    }
    files |= {"p/out": link("../secret"), "p/up": link(".."), "p/env": link(".env"), "p/loop": link("loop")}
    write_files(tmp_path, files)
    os.mkfifo(tmp_path / "p/pipe")
    data, result = packed(tmp_path / "p")
    assert set(dict(result.left_out)) == {".env", "out", "up", "env", "loop", "pipe"}
    root = plugin_store.unpack(data)
    assert (root / "sub/in").resolve() == (root / "run.sh").resolve()
    assert os.access(root / "run.sh", os.X_OK)


def test_a_missing_or_empty_folder_is_refused(tmp_path):
    with pytest.raises(Refused, match="not a folder"):
        packed(tmp_path / "typo")
    with pytest.raises(Refused, match="no files"):
        packed(tmp_path)


def test_the_suggested_name_comes_from_the_manifest_or_the_folder(tmp_path):
    folder = write_files(tmp_path / "My Jobs", {"x.py": JOB})
    assert suggested_filename(folder) == "my_jobs.zip"
    write_files(folder, {"pyproject.toml": '[project]\nname = "reports"\nversion = "1.2.0"'})
    assert suggested_filename(folder) == "reports-1.2.0.zip"


def test_shipped_plugins_pack_the_same_once_installed(plugin_store, tmp_path):
    write_files(tmp_path, {".git/HEAD": "", ".gitignore": "*.py", "v/pyvenv.cfg": "", "v/.gitignore": "*"})
    assert "checks" in bundled_plugins()
    for name, folder in (bundled_plugins() | example_plugins()).items():
        installed = shutil.copytree(folder, tmp_path / "v/lib/jobyard/bundled" / name)
        write_files(installed, {"__pycache__/x.cpython-311.pyc": ""})
        data = packed(folder)[0]
        assert packed(installed)[0] == data
        assert read_manifest(plugin_store.unpack(data), "x.zip", UploadFields()).name == name
