"""Options that many commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jobyard.cli.output import harmless


class WrongUsage(typer.BadParameter):
    """Exits 2, below the command's usage."""

    def format_message(self) -> str:
        return harmless(self.message)


def _or_inherited(ctx: typer.Context, param: typer.CallbackParam, value: Any) -> Any:
    """So that the option counts before the command's name too."""
    return ctx.parent.params.get(param.name or "") if value is None and ctx.parent else value


HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home",
        metavar="DIR",
        callback=_or_inherited,
        help="The host's folder. By default JOBYARD_HOME, else the current one.",
    ),
]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        callback=_or_inherited,
        help="The host's address. By default JOBYARD_URL, else the home's host.",
    ),
]
TokenOption = Annotated[
    str | None,
    typer.Option(
        "--token",
        metavar="TOKEN",
        callback=_or_inherited,
        help="An API token. By default JOBYARD_TOKEN, else the home's admin token.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the API's JSON.")]
