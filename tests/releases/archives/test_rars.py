import importlib.util
import zlib

import pytest

from jobyard.model.errors import Refused, TooLarge
from tests.releases.samples import JOB, files_in
from tests.support.archives import link, make_rar
from tests.support.waiting import extra_data

TWINS = {"stest1.txt": 0xC5B7E6A2, "stest2.txt": 0xC5B7E6A2}
NESTED = {
    "dir1/file1.txt": 0xE229F704,
    "dir2/file2.txt": 0xC904A4C7,
    "with space/long fn.txt": 0x71B7247D,
    "üȵĩöḋè/file.txt": 0x2FEC89C1,
}


def checksums(plugin_store, sample):
    root = plugin_store.unpack((extra_data("rar") / sample).read_bytes(), sample)
    return {name: zlib.crc32(data) for name, data in files_in(root).items()}


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("seektest.rar", TWINS),
        ("rar5-crc.rar", TWINS),
        ("rar5-solid.rar", TWINS),
        ("rar3-subdirs.rar", NESTED),
        ("rar5-subdirs.rar", NESTED),
    ],
)
def test_real_archives_are_read(plugin_store, sample, expected):
    assert checksums(plugin_store, sample) == expected


def test_solid_rar4_needs_the_unrar_extra(plugin_store):
    if importlib.util.find_spec("unrar"):
        assert checksums(plugin_store, "rar3-solid.rar") == TWINS
    else:
        with pytest.raises(Refused, match="repack it as ZIP or RAR5"):
            checksums(plugin_store, "rar3-solid.rar")


def test_a_password_is_named_as_the_cause(plugin_store):
    with pytest.raises(Refused, match="password"):
        checksums(plugin_store, "rar5-psw.rar")


def test_only_compressed_entries_need_libarchive(plugin_store, monkeypatch):
    monkeypatch.setenv("LIBARCHIVE", "no-such-library")
    assert plugin_store.manifest(make_rar({"x.py": JOB}), "reports.rar").search == ("x",)
    with pytest.raises(Refused, match="install libarchive13"):
        checksums(plugin_store, "rar5-solid.rar")


REFUSALS = {
    "changed": (make_rar({"x.py": JOB}, 4).replace(b"Daily", b"Dairy"), "damaged"),
    "cut in an entry": (make_rar({"x.py": JOB}, 4)[:-20], "incomplete"),
    "cut after an entry": (make_rar({"x.py": JOB})[:-8], "incomplete"),
    "parent": (make_rar({"../x.py": JOB}), "leads outside"),
    "link": (make_rar({"x.py": JOB, "l": link("/etc")}), "link.*outside"),
    "twice": (make_rar([("x.py", "1"), ("x.py", "2")]), "two entries"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_rar_is_refused_and_leaves_nothing(plugin_store, data, cause):
    with pytest.raises(Refused, match=cause):
        plugin_store.unpack(data)
    assert plugin_store.contents() == []


@pytest.mark.parametrize("limit", [{"max_files": 1}, {"max_unpacked": "1KiB"}])
def test_limits_hold(plugin_store, limit):
    plugin_store.limit(**limit)
    with pytest.raises(TooLarge, match=next(iter(limit))):
        plugin_store.unpack(make_rar({"a": bytes(600), "b": bytes(600)}))
