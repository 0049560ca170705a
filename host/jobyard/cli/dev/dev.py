"""`jobyard dev`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobyard.cli.prompts import ask, is_interactive
from jobyard.cli.values import split_pairs
from jobyard.model.errors import Refused
from jobyard.model.names import normalise_name


def command(
    path: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The plugin's folder, or its one .py file.")
    ] = Path(),
    once: Annotated[
        str | None, typer.Option(metavar="JOB", help="Run this job once, in the foreground, and exit.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="K=V", help="With --once: override a setting.")
    ] = None,
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="JOB", help="Run this job after each load, as well as on schedule."),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Set this secret from the variable of that name, or else ask for it."
        ),
    ] = None,
    pass_env: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help='Give jobs these variables, like "AWS_*".')
    ] = None,
) -> None:
    """Run a plugin on a throwaway host, show its logs and results, and reload it at each save."""
    if settings and once is None:
        raise typer.BadParameter("it needs --once JOB", param_hint="--set")
    if run and once is not None:
        raise typer.BadParameter("it cannot go with --once", param_hint="--run")
    overrides = split_pairs(settings)
    from jobyard.cli.dev.live_reload import run_live
    from jobyard.cli.dev.project import DevProject
    from jobyard.cli.dev.run_once import run_once
    from jobyard.cli.dev.temp_host import open_temp_host, require_package

    require_package(path)
    if any("=" in name for name in secret or ()):
        raise Refused("--secret takes a name alone; put the value in the environment variable of that name")
    secrets = {normalise_name(name): _read_secret(name) for name in secret or ()}
    with open_temp_host(pass_env or ()) as host:
        project = DevProject(host, path.resolve(), secrets)
        if once is None:
            run_live(project, run or ())
        elif not run_once(project, once, overrides):
            raise typer.Exit(1)


def _read_secret(name: str) -> str:
    variable = normalise_name(name).upper().replace("-", "_")
    if value := os.environ.get(name) or os.environ.get(variable):
        return value
    if not is_interactive():
        raise Refused(f"the secret {name} has no value; put it in the environment variable {variable}")
    return ask(f"secret {name}")
