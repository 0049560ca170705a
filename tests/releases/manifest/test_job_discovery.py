import pytest

from jobyard.model.errors import Refused
from tests.releases.samples import JOB
from tests.support.archives import make_zip


def test_tests_tools_and_libraries_are_never_searched(plugin_store):
    others = [
        "tests/x.py",
        "setup.py",
        "conftest.py",
        "noxfile.py",
        "test_x.py",
        "._jobs.py",
        "build/lib/x.py",
    ]
    others += ["py311/pyvenv.cfg", "py311/lib/site-packages/x.py", ".hidden/x.py"]
    files = dict.fromkeys([*others, "jobs.py", "speed_test.py"], JOB) | {
        "jobs_test.py": JOB + "def test_it(): ...",
        "utils.py": "class Helper(dict): ...",
        "main.py": "from jobs import Daily\nDaily().run(None)",
        "old.py": "print 'Python 2'",
    }
    assert plugin_store.manifest(make_zip(files)).search == ("jobs", "speed_test")


def test_inheritance_is_followed_across_modules(plugin_store):
    files = {
        "p/__init__.py": "",
        "p/a.py": "from p import b\nclass Leaf(b.Alias[int]): ...",
        "p/b.py": "from .c import Base as Parent\nclass Middle(Parent): ...\nAlias = Middle",
        "p/c.py": "import jobyard_sdk as sdk\nclass Base(sdk.BaseJob): ...",
        "p/d.py": "from company_etl import EtlJob\nclass Load(EtlJob): ...",
        "p/e.py": "import company_etl\nclass Dump(company_etl.DumpJob): ...",
        "p/f.py": "class PrintJob: ...\nclass Colour(PrintJob): ...",
    }
    assert plugin_store.manifest(make_zip(files)).search == ("p.a", "p.b", "p.c", "p.d", "p.e")


def test_a_lone_script_is_searched_whatever_it_is_called(plugin_store):
    assert plugin_store.manifest(JOB.encode(), "test_job.py").search == ("test_job",)


def test_a_module_too_large_to_parse_is_left_to_the_worker(plugin_store):
    assert plugin_store.manifest(make_zip({"x.py": JOB + "1," * 200_000})).search == ("x",)


def test_a_syntax_error_in_a_candidate_is_reported(plugin_store):
    files = {"good.py": JOB, "sub/bad.py": "from good import Daily\n\nclass Weekly(Daily)\n    pass"}
    with pytest.raises(Refused, match=r"sub/bad\.py, line 3: SyntaxError"):
        plugin_store.manifest(make_zip(files))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_source_that_python_cannot_decode_says_how_to_save_it(plugin_store, encoding):
    with pytest.raises(Refused, match="save it as UTF-8"):
        plugin_store.manifest(f"{JOB}name = 'é'".encode(encoding), "job.py")


def test_a_package_without_a_job_is_refused(plugin_store):
    with pytest.raises(Refused, match="no job was found"):
        plugin_store.manifest(make_zip({"x.py": "print(1)", "tests/test_x.py": JOB}))
