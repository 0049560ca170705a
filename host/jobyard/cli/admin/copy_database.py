"""`jobyard copy-database`."""

from typing import Annotated

import typer

from jobyard.app.home import Home
from jobyard.cli.options import HomeOption
from jobyard.cli.output import say
from jobyard.cli.prompts import ask, is_interactive
from jobyard.model.errors import Refused


def command(
    to: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="JOBYARD_DATABASE",
            help="An empty PostgreSQL database. If it is not given, it is asked for.",
        ),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Copy a stopped host's SQLite database into an empty PostgreSQL database."""
    from jobyard.app.backup.database_move import copy_database

    source = Home.find(home)
    copied = copy_database(source, to or _ask_for_url())
    key = f"the key in {source.secret_key}" if source.secret_key.exists() else "the key that this host had"
    say(f"Copied everything to {copied.database} (plugins: {copied.plugins:,}, jobs: {copied.jobs:,}).")
    say(f"Start each host with that URL in JOBYARD_DATABASE, and {key} in JOBYARD_SECRET_KEY.")
    say(f"{source.database} is still there. A host that starts on it would run every job a second time.")


def _ask_for_url() -> str:
    if not is_interactive():
        raise Refused("say where to copy it: --to URL, or JOBYARD_DATABASE for a URL with a password")
    return ask("address of the database, as postgresql://user:password@host/name")
