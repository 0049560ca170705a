"""Runs the examples of docs/writing-plugins.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.archives import write_files

GUIDE = (Path(__file__).parents[3] / "docs" / "writing-plugins.md").read_text("utf-8")
FIRST_STEPS, *LATER_STEPS = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)


def files_of(page):
    return {
        name: text for text, name in re.findall(r"```(?:python|toml)\n(# (\S+)\n.*?)```", page, re.DOTALL)
    }


def follow(workspace, steps):
    env = workspace.environment()
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
    done = subprocess.run(["sh", "-ec", steps], cwd=workspace.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_first_steps_run_a_job(workspace):
    assert "greeter.hello ok" in follow(workspace, FIRST_STEPS)


def test_the_example_plugin_passes_its_test_and_every_command(workspace):
    assert len(files_of(GUIDE)) == len(re.findall("```(python|toml)", GUIDE))
    write_files(workspace.folder, files_of(GUIDE))
    printed = follow(
        workspace,
        "\n".join(["python -m pytest -q --disable-plugin-autoload --basetemp=../pytest", *LATER_STEPS]),
    )
    for expected in ("1 passed", "inbox.count ok", "signed in with 7 characters", "inbox 1.0.0 is ready"):
        assert expected in printed
