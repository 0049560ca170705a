"""`jobyard run` and `jobyard cancel`."""

import sys
from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import JobArgument, as_json, connected, show_done
from jobyard.cli.commands.logs import print_run
from jobyard.cli.output import note, print_json
from jobyard.cli.values import read_settings, split_pairs
from jobyard.model.run_status import ACTIVE, SUCCESSES, Status


@connected
def run(
    client: Client,
    job: JobArgument,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting, for this run alone.")
    ] = None,
    scheduled_for: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="TIME",
            help="The due time that the job is told, like 2027-01-31T06:00, in its zone.",
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Stream the log, and exit 1 unless it ends ok or warning.")
    ] = False,
) -> None:
    """Run a job now, even one that is stopped."""
    path, settings = f"/jobs/{segment(job)}", None
    if given := split_pairs(pairs):
        detail = client.get(path)
        settings = read_settings(given, detail["settings_schema"], detail["settings"])
    first = client.post(f"{path}/runs", {"settings": settings, "scheduled_for": scheduled_for})
    if wait:
        _wait(client, first)
    elif first["status"] == Status.SKIPPED:
        show_done(first, f"Run {first['id']} of {first['job']} was skipped: {first['message']}")
        raise typer.Exit(1)
    else:
        text = f"Run {first['id']} of {first['job']} is queued. Follow it with: jobyard logs {first['id']} -f"
        show_done(first, text)


def _wait(client: Client, first: Json) -> None:
    """Waits for the first attempt of every shard and host, as the API's `wait` does."""
    attempts = f"/runs/{first['id']}/attempts"
    if first["status"] == Status.QUEUED and not first["message"].startswith(
        ("starting", "waiting for a free")
    ):
        note(f"Run {first['id']} is queued; {first['message']}")
    parts = [part for part in client.page(attempts)["items"] if part["attempt"] == 1]
    ended: list[Json] = []
    try:
        for part in parts:
            ended.append(print_run(client, part, sys.stderr if as_json.get() else sys.stdout, follow=True))
    except KeyboardInterrupt:
        note(f"\nThe run goes on. To end it: jobyard cancel {parts[len(ended)]['id']}")
        raise
    failed = next((part for part in ended if part["status"] not in SUCCESSES), None)
    if as_json.get():
        print_json(failed or ended[0])
    if failed:
        for retry in client.page(attempts)["items"]:
            if retry["attempt"] > 1 and retry["status"] in ACTIVE:
                note(f"It is tried again. Follow that with: jobyard logs {retry['id']} -f")
        raise typer.Exit(1)


@connected
def cancel(
    client: Client,
    number: Annotated[str, typer.Argument(metavar="RUN", help='Its number, from "jobyard runs".')],
) -> None:
    """Cancel a run. One that is under way has its job's grace in which to end."""
    view = client.post(f"/runs/{segment(number)}/cancel")
    state = "is cancelled" if view["finished_at"] else "has been told to end, and is killed if it does not"
    show_done(view, f"Run {view['id']} of {view['job']} {state}.")
