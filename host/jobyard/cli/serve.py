"""`jobyard serve`."""

import os
import sys
from enum import StrEnum
from typing import Annotated
from urllib.parse import parse_qs

import typer

from jobyard.app.home import Home
from jobyard.app.host import Options, RunningHost
from jobyard.app.logs import start_logging
from jobyard.app.serving import serve as run_host
from jobyard.cli.options import HomeOption


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def serve(
    home: HomeOption = None,
    port: int = 8642,
    name: str | None = None,
    label: list[str] | None = None,
) -> None:
    start_logging(as_json=False)
    options = Options(
        Home.find(home),
        port=port,
        name=name,
        labels=tuple(label or ()),
        database=os.environ.get("JOBYARD_DATABASE"),
    )
    run_host(options, lambda host: print(host.url, flush=True))
