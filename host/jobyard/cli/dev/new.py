"""`jobyard new`."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from jobyard.cli.output import say
from jobyard.model.errors import Conflict, Refused
from jobyard.model.names import normalise_name

_MANIFEST = """\
[project]
name = "NAME"
version = "0.1.0"
description = "Says hello"
dependencies = []  # pydantic, requests and psutil are there already

[tool.jobyard.jobs.hello]
class = "jobs:Hello"
schedule = "@every 10s"  # or cron, like "0 6 * * mon-fri"
timeout = "1m"
settings = { who = "world" }
"""

_JOBS = '''\
from pydantic import BaseModel

from jobyard_sdk import BaseJob, Context, Result


class Hello(BaseJob):
    """Greets somebody, and counts how often."""

    class Settings(BaseModel):
        who: str = "world"

    def run(self, ctx: Context) -> Result:
        count = ctx.state["count"] = ctx.state.get("count", 0) + 1
        ctx.log.info("this is greeting number %d", count)
        return Result.ok(f"Hello, {ctx.settings.who}", value=count)
'''

# unittest, so that it runs with nothing more installed. pytest runs it too.
_TEST = """\
import unittest

from jobs import Hello
from jobyard_sdk.testing import run_job


class HelloTest(unittest.TestCase):
    def test_it_greets_and_counts(self):
        run = run_job(Hello, settings={"who": "tester"}, state={"count": 2})

        self.assertEqual(run.status, "ok")
        self.assertEqual(run.message, "Hello, tester")
        self.assertEqual(run.state, {"count": 3})
"""

_GITIGNORE = "__pycache__/\n.venv/\n.env\n/*.zip\n"


def command(
    name: Annotated[str, typer.Argument(help="The plugin's name, or a path that ends in it.")],
) -> None:
    """Start a plugin: a small project with a job, its settings and a test."""
    from jobyard.releases import bundled_plugins

    given = Path(name)
    plugin = normalise_name(Path(os.path.abspath(given)).name if name.strip() else name)
    if plugin in bundled_plugins():
        raise Conflict(f'"{plugin}" is the name of a bundled plugin; choose another')
    folder = given if os.path.isdir(given) else given.with_name(plugin)
    _write_project(folder, plugin)
    say(f"Made the plugin {plugin} in {folder}. Next:\n")
    for words, purpose in [
        (["cd", str(folder)], ""),
        ([sys.executable, "-m", "unittest"], "run its test"),
        (["jobyard", "dev"], "run it, and reload it at each save"),
        (["jobyard", "upload", "."], "put it on a host"),
    ]:
        line = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
        say(f"  {line:<16}  # {purpose}" if purpose else f"  {line}")


def _write_project(folder: Path, plugin: str) -> None:
    files = {
        "pyproject.toml": _MANIFEST.replace("NAME", plugin),
        "jobs.py": _JOBS,
        "tests/__init__.py": "",
        "tests/test_jobs.py": _TEST,
        ".gitignore": _GITIGNORE,
    }
    try:
        if folder.exists() and (folder.is_file() or set(os.listdir(folder)) - {".git"}):
            raise Conflict(f"{folder} exists already, and is not an empty folder; choose another name")
        (folder / "tests").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        raise Refused(f"{folder} cannot be made: {error.strerror}; choose another place") from None
