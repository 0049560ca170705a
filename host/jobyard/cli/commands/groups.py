"""`jobyard group`."""

from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import connected, names_from, show_done, show_list

app = typer.Typer(help="Teams. Each has its own plugins, jobs, secrets and notifiers.")


@app.command("list")
@connected
def list_groups(client: Client) -> None:
    """List the groups that you can see."""
    page, empty = client.page("/groups"), "You have a role in no group; ask an admin."
    show_list(page, ["GROUP", "CODE"], lambda group: [group["name"], _trust(group)], empty=empty)


@app.command()
@connected
def add(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    trusted: Annotated[
        bool,
        typer.Option("--trusted", help="Its code has the host's own rights, and only admins maintain it."),
    ] = False,
) -> None:
    """Add a group."""
    group = client.post("/groups", {"name": name, "trusted": trusted})
    show_done(group, f"Added group {group['name']}. Its code is {_trust(group)}.")


@app.command()
@connected
def delete(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="GROUP", autocompletion=names_from(groups="name"))],
) -> None:
    """Delete a group that is empty."""
    client.delete(f"/groups/{segment(name)}")
    show_done(None, f"Deleted group {name}.")


def _trust(group: Json) -> str:
    return "trusted" if group["trusted"] else "confined"
