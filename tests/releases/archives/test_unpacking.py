import gzip
import io
import os
import random
import stat
import struct
import tracemalloc
import zipfile
import zlib
from functools import partial

import pytest

from jobyard.model.errors import Refused, TooLarge
from jobyard.model.host_limits import MIB
from tests.releases.samples import JOB, files_in
from tests.support.archives import WithMode, executable, link, make_rar, make_zip

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
FIELDS = {
    "flags": (8, "<H"),
    "method": (10, "<H"),
    "crc": (16, "<I"),
    "packed": (20, "<I"),
    "size": (24, "<I"),
}


def with_header(data, **values):
    """Changes what the zip's directory says of its last entry."""
    changed = bytearray(data)
    for field, value in values.items():
        offset, form = FIELDS[field]
        struct.pack_into(form, changed, data.rindex(b"PK\x01\x02") + offset, value)
    return bytes(changed)


@pytest.mark.parametrize("method", METHODS)
def test_each_compression_method_is_read(plugin_store, method):
    files = {"a.py": b"x = 1\n", "empty": b"", "big": random.Random(1).randbytes(300_000) + bytes(900_000)}
    assert files_in(plugin_store.unpack(make_zip(files, method))) == files


def test_lzma_without_its_end_marker_is_read(plugin_store):
    data = make_zip({"x.py": JOB}, zipfile.ZIP_LZMA)
    packed = zipfile.ZipFile(io.BytesIO(data)).getinfo("x.py").compress_size
    assert files_in(plugin_store.unpack(with_header(data, packed=packed - 1))) == {"x.py": JOB.encode()}


def test_the_entries_of_a_nested_zip_do_not_count_as_files(plugin_store):
    files = {"inner.zip": make_zip({str(number): "" for number in range(3000)}), "z": bytes(70_000)}
    plugin_store.limit(max_files=2)
    assert files_in(plugin_store.unpack(make_zip(files, zipfile.ZIP_STORED))) == files


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["r/", "r/x.py", "r/.DS_Store", "__MACOSX/r/._x.py", ".DS_Store"], {"x.py"}),
        (["name-main/x.py", "name-main/.git/HEAD", "name-main/data/a"], {"x.py", "data/a"}),
        (["name-main/__init__.py", "name-main/x.py"], {"__init__.py", "x.py"}),
        (["outer/inner/x.py"], {"x.py"}),
        (["README.md", "r/pyproject.toml", "r/x.py"], {"pyproject.toml", "x.py"}),
        (["w/reports/__init__.py", "w/reports/x.py"], {"reports/__init__.py", "reports/x.py"}),
        (["x.py", "lib/y.py"], {"x.py", "lib/y.py"}),
        (["r\\x.py", "r\\data\\a.txt"], {"x.py", "data/a.txt"}),
        (["./x.py", "./data//a"], {"x.py", "data/a"}),
        (["x.py", "cafe\u0301.txt"], {"x.py", "caf\xe9.txt"}),
        (["x.py", "__pycache__/x.cpython-311.pyc", "gone.pyc"], {"x.py"}),
    ],
)
def test_wrapper_folders_and_ignored_files_are_dropped(plugin_store, names, expected):
    assert set(files_in(plugin_store.unpack(make_zip(dict.fromkeys(names, ""))))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_accents_survive_without_the_utf8_flag(plugin_store, encoding):
    stored = "café.txt".encode(encoding)
    data = make_zip({"?" * len(stored): "1"}).replace(b"?" * len(stored), stored)
    assert files_in(plugin_store.unpack(data)) == {"café.txt": b"1"}


def test_a_name_in_a_local_code_page_is_taken_from_its_unicode_field(plugin_store, tmp_path):
    stored, field = "отчёт".encode("cp866"), "отчёт".encode()
    entry = zipfile.ZipInfo("?????")
    entry.extra = struct.pack("<HHBI", 0x7075, 5 + len(field), 1, zlib.crc32(stored)) + field
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(entry, "1")
    assert set(
        files_in(plugin_store.unpack((tmp_path / "a.zip").read_bytes().replace(b"?????", stored)))
    ) == {"отчёт"}


def test_the_format_is_told_by_content(plugin_store):
    assert set(files_in(plugin_store.unpack(make_zip({"x.py": JOB}), "job.py"))) == {"x.py"}
    assert set(files_in(plugin_store.unpack(b"#!/bin/sh\n" + make_zip({"y.py": JOB}), "app"))) == {"y.py"}
    assert set(files_in(plugin_store.unpack(JOB.encode(), "upload"))) == {"upload.py"}


@pytest.mark.parametrize("build", [make_zip, make_rar, partial(make_rar, version=4)])
def test_run_bits_and_inner_links_are_kept_and_no_other_mode(plugin_store, build):
    files = {
        "w/run.sh": WithMode("#!/bin/sh", stat.S_IFREG | 0o6777),
        "w/locked": WithMode("1", stat.S_IFREG),
        "w/empty/": WithMode("", stat.S_IFDIR | 0o2000),
        "w/sub/alias": link("../locked"),
    }
    root = plugin_store.unpack(build(files))
    modes = {name: stat.S_IMODE((root / name).stat().st_mode) for name in ["run.sh", "locked", "empty"]}
    assert modes["run.sh"] & 0o7122 == 0o100
    assert modes["locked"] & 0o7733 == 0o600
    assert modes["empty"] & 0o7700 == 0o700
    assert (root / "sub/alias").read_text() == "1"


def test_a_virtual_environment_is_dropped_with_its_links(plugin_store):
    files = {"x.py": "", "env/pyvenv.cfg": "", "env/bin/python": link("/usr/bin/python3"), "env/lib/y.py": ""}
    assert set(files_in(plugin_store.unpack(make_zip(files)))) == {"x.py"}


def test_links_cannot_be_chained_to_get_out(plugin_store):
    files = {"x.py": "", "a/b/top": link("../.."), "out": link("a/b/top/../..")}
    root = plugin_store.unpack(make_zip(files))
    assert (root / "out").resolve().is_relative_to(root.resolve())


ONE = make_zip({"x.py": JOB})
REFUSALS = {
    "password": (with_header(ONE, flags=1), "password"),
    "deflate64": (with_header(ONE, method=9), "compression method.*Deflate64"),
    "checksum": (with_header(ONE, crc=1), "damaged.*checksum"),
    "size too large": (with_header(ONE, size=9999), "damaged"),
    "truncated": (ONE[:-30], "damaged or incomplete"),
    "html": (b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
    "gzip": (gzip.compress(b"x"), "gzip archive"),
    "text": (b"Not Found", "not a zip"),
    "empty file": (b"", "empty"),
    "empty zip": (make_zip({"folder/": ""}), "no files"),
    "parent": (make_zip({"x.py": "", "a/../../evil": ""}), "leads outside"),
    "parent on windows": (make_zip({"..\\evil": ""}), "leads outside"),
    "absolute": (make_zip({"/tmp/evil": ""}), "leads outside"),
    "drive": (make_zip({"C:\\evil": ""}), "leads outside"),
    "absolute link": (make_zip({"x.py": "", "l": link("/etc")}), "link to '/etc', outside"),
    "link out of wrapper": (make_zip({"w/x.py": "", "w/l": link("../seal.json")}), "link.*outside"),
    "file under link": (make_zip({"l": link("."), "l/x": ""}), "two entries named 'l'"),
    "twice": (make_zip([("x.py", "1"), ("x.py", "2")]), "two entries named 'x.py'"),
    "twice by slash": (make_zip({"a/x": "", "a\\x": ""}), "two entries"),
    "case": (make_zip({"Data/a": "", "data/b": ""}), "differ only in case"),
    "long name": (make_zip({"é" * 130: ""}), "too long"),
    "deep": (make_zip({"a/" * 200 + "x": ""}), "too long"),
    "control": (make_zip({"a\x1b[2J": ""}), r"\\x1b.*control character"),
    "pipe": (make_zip({"p": WithMode("", stat.S_IFIFO)}), "pipe"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_archive_is_refused_with_its_own_cause_and_leaves_nothing(plugin_store, data, cause):
    with pytest.raises(Refused, match=cause):
        plugin_store.unpack(data)
    assert plugin_store.contents() == []


@pytest.mark.parametrize(
    ("limit", "files"),
    [
        ({"max_archive": "100B"}, {"x.py": JOB}),
        ({"max_unpacked": "1KiB"}, {"a": bytes(600), "b": bytes(600)}),
        ({"max_unpacked": "1KiB"}, {"a": bytes(600), "b": link("a")}),
        ({"max_files": 2}, dict.fromkeys("abc", "")),
        ({"max_files": 2}, {"a/b/c/d": ""}),
    ],
)
def test_a_limit_is_named_when_it_is_passed(plugin_store, limit, files):
    plugin_store.limit(**limit)
    with pytest.raises(TooLarge, match=next(iter(limit))):
        plugin_store.unpack(make_zip(files))


def test_an_archive_exactly_at_the_limits_is_taken(plugin_store):
    data = make_zip({"a/": "", "a/x": bytes(512), "y": executable(bytes(512))})
    plugin_store.limit(max_archive=f"{len(data)}B", max_unpacked="1KiB", max_files=2)
    assert len(files_in(plugin_store.unpack(data))) == 2


def peak_memory_of_refusal(plugin_store, data, cause):
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match=cause):
            plugin_store.unpack(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_bomb_with_a_lying_header_is_stopped_in_little_memory(plugin_store, method):
    bomb = with_header(make_zip({"x": bytes(16 * MIB)}, method), size=10)
    assert peak_memory_of_refusal(plugin_store, bomb, "larger than its header says") < 5 * MIB


def repeated_directory(data, times):
    start, end = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    directory = data[start:end] * times
    return data[:start] + directory + struct.pack("<4s4xHHIIH", b"PK\x05\x06", 1, 1, len(directory), start, 0)


def test_a_flood_of_entries_is_refused_before_they_are_listed(plugin_store):
    plugin_store.limit(max_files=1000)
    assert peak_memory_of_refusal(plugin_store, repeated_directory(ONE, 35_000), "max_files") < 5 * MIB


def test_entries_that_share_their_data_are_refused(plugin_store):
    with pytest.raises(Refused, match="overlap"):
        plugin_store.unpack(repeated_directory(make_zip({"x": random.Random(1).randbytes(1000)}), 5))


def mutated(data, rng):
    changed = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(changed))
        patch = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(2), b"/../"])
        changed[at : at + rng.choice([len(patch)] * 8 + [0, 9])] = patch
    return bytes(changed)


@pytest.mark.parametrize("method", METHODS)
def test_a_mangled_zip_is_refused_or_gives_only_true_contents(plugin_store, method):
    original = make_zip({"w/x.py": JOB, "w/d/": "", "w/d/é": "data" * 50, "w/l": link("x.py")}, method)
    rng, refused = random.Random(method), 0
    for _ in range(200):
        try:
            root = plugin_store.unpack(mutated(original, rng))
        except Refused:
            refused += 1
        else:
            assert set(files_in(root).values()) <= {JOB.encode(), b"data" * 50, b"x.py", b""}
            assert all(os.path.realpath(path).startswith(str(root.resolve())) for path in root.rglob("*"))
    assert 100 < refused < 200
