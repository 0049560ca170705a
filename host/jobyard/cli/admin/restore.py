"""`jobyard restore`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobyard.app.home import Home
from jobyard.cli.options import HomeOption
from jobyard.cli.output import say, warn
from jobyard.cli.signals import unwinding_on_stop


def command(
    file: Annotated[Path, typer.Argument(help="A file that jobyard backup wrote.")], home: HomeOption = None
) -> None:
    """Restore a backup into an empty home, and with JOBYARD_DATABASE into an empty PostgreSQL database."""
    from jobyard.app.backup.restore import restore

    target = Home.find(home)
    with unwinding_on_stop():
        done = restore(target, os.environ.get("JOBYARD_DATABASE"), file)
    say(f"Restored into {target.root} (plugins: {done.plugins:,}, jobs: {done.jobs:,}).")
    say("The host will come up paused. Once the old one has stopped for good: jobyard resume")
    for note in done.notes:
        warn(note)
