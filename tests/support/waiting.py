"""Waiting on conditions, and skipping for what a machine lacks."""

import os
import time
from pathlib import Path

import pytest


def wait_for(condition, timeout=30, what=None):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout}s for {what or condition}; it last gave {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def missing(reason):
    """A server or browser is not installed: that is a skip, but a failure in CI."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def extra_data(folder):
    """A folder of test data that is kept outside the project, under JOBYARD_TEST_DATA."""
    root = os.environ.get("JOBYARD_TEST_DATA")
    if not root:
        pytest.skip(f"set JOBYARD_TEST_DATA to a folder that holds {folder}/")
    return Path(root, folder)
