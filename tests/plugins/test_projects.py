"""Each bundled plugin is an ordinary project that stands alone."""

import ast
import importlib
import re
import sys
import tomllib
from pathlib import Path

import pytest

from jobyard_sdk.testing import run_job

PLUGINS = Path(__file__).parents[2] / "plugins"
BUNDLED = sorted(path.parent for path in PLUGINS.glob("*/pyproject.toml"))
EXAMPLES = sorted(path.parent for path in PLUGINS.glob("examples/*/pyproject.toml"))


def manifest(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())


def jobs(folder):
    for keys in manifest(folder)["tool"]["jobyard"]["jobs"].values():
        module, name = keys["class"].split(":")
        yield keys, getattr(importlib.import_module(module), name)


def imported(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", BUNDLED + EXAMPLES, ids=lambda folder: folder.name)
def test_it_imports_only_what_it_declares(folder):
    declared = {re.match(r"\w+", line)[0] for line in manifest(folder)["project"].get("dependencies", [])}
    given = {"jobyard_sdk", "pydantic", "requests", "psutil", f"jobyard_{folder.name}"}
    assert set(imported(folder)) - sys.stdlib_module_names - given <= declared


@pytest.mark.parametrize("name", ["checks", "shell"])
def test_the_basic_plugins_load_offline(name):
    assert "dependencies" not in manifest(PLUGINS / name)["project"]


@pytest.mark.parametrize("folder", BUNDLED, ids=lambda folder: folder.name)
def test_each_job_is_a_template_whose_settings_are_described_and_documented(folder):
    manual = (PLUGINS.parent / "docs" / "bundled-plugins.md").read_text("utf-8")
    for keys, job in jobs(folder):
        schema = job.Settings.model_json_schema()
        assert keys["template"] and keys["description"]
        assert schema["additionalProperties"] is False
        for name, field in schema["properties"].items():
            assert field["description"] and f"`{name}`" in manual


@pytest.mark.parametrize(
    "folder", [each for each in EXAMPLES if each.name != "demo-nightly"], ids=lambda folder: folder.name
)
def test_the_lone_example_jobs_run(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    quick = {"Reindex": {"pages": 1}, "FetchForecast": {"failure_rate": 0}, "ReadStations": {"warm": 1000}}
    for keys, job in jobs(folder):
        run = run_job(job, keys.get("settings", {}) | quick.get(job.__name__, {}))
        assert run.status == "ok" and run.log and run.result.metrics
