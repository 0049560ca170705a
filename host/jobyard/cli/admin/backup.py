"""`jobyard backup`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobyard.app.home import Home
from jobyard.cli.options import HomeOption
from jobyard.cli.output import say, warn
from jobyard.cli.signals import unwinding_on_stop
from jobyard.model.errors import Refused


def command(
    file: Annotated[Path, typer.Argument(help="The file to write. Only an earlier backup is replaced.")],
    without_key: Annotated[
        bool, typer.Option("--without-key", help="Leave out the secret key and the admin token.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Write the database, config, key and plugin data to one file. The host may be running."""
    from jobyard.app.backup.create import back_up

    with unwinding_on_stop():
        done = back_up(Home.find(home), os.environ.get("JOBYARD_DATABASE"), file, with_key=not without_key)
    say(f"Wrote {file}: the database ({done.database}) and {done.data_files:,} of the plugins' files.")
    say(
        "It holds the secret key, so keep it as safe as the host."
        if done.has_key
        else "It holds no secret key."
    )
    for note in done.notes + done.missing:
        warn(note)
    if done.missing:
        raise Refused(f"{file} lacks what could not be read; let this account read it, and back up again")
