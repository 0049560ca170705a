"""Listing plugins and releases, and the commands that every host carries out."""

from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import GroupFilter, connected, names_from, show_list
from jobyard.cli.formatting import SHORT_RELEASE, coloured, time_cell
from jobyard.cli.options import JsonOption, WrongUsage
from jobyard.cli.output import paragraph, print_json, print_table, say
from jobyard.model.errors import Unavailable
from jobyard.model.units import clip, format_count, format_size

_plugin_names = names_from(plugins="name")
Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="TARGET",
        autocompletion=names_from(plugins="name", jobs="id"),
        help="Plugins, jobs or globs.",
    ),
]
Plugins = Annotated[
    list[str] | None,
    typer.Argument(metavar="PLUGIN", autocompletion=_plugin_names, help="Plugins or globs."),
]
All = Annotated[bool, typer.Option("--all", help="All that you may do this to.")]
Now = Annotated[bool, typer.Option("--now", help="Cancel the runs that are under way.")]

_DONE = {
    "start": "Started",
    "stop": "Stopped",
    "restart": "Restarted",
    "unload": "Unloaded",
    "rollback": "Rolled back",
    "remove": "Removed",
}


@connected
def plugins(client: Client, as_json: JsonOption = False) -> None:
    """List the plugins."""
    page = client.page("/plugins")
    headers = ["PLUGIN", "VERSION", "GROUP", "STATE", "JOBS", "WORKERS", "DESCRIPTION"]
    show_list(page, as_json, headers, _plugin_row, empty="No plugins yet. Add one with: jobyard upload PATH")
    for plugin in [] if as_json else page["items"]:
        for host, error in plugin["errors"].items():
            paragraph(f"{host} cannot load {plugin['name']}: {error}", "red")


def _plugin_row(plugin: Json) -> list[object]:
    counts = [len(plugin["jobs"]), len(plugin["workers"])]
    facts = [plugin["name"], plugin["version"], plugin["group"], coloured(plugin["state"])]
    return [*facts, *counts, clip(plugin["description"])]


@connected
def releases(
    client: Client,
    plugin: Annotated[str, typer.Argument(metavar="PLUGIN", autocompletion=_plugin_names)],
    as_json: JsonOption = False,
) -> None:
    """List the releases of a plugin, the latest upload first."""
    page = client.page(f"/plugins/{segment(plugin)}/releases")
    headers = ["VERSION", "RELEASE", "STATE", "SIZE", "UPLOADED", "BY"]
    show_list(page, as_json, headers, _release_row, empty="No releases.")


def _release_row(release: Json) -> list[object]:
    return [
        release["version"],
        release["release"][:SHORT_RELEASE],
        coloured("live") if release["live"] else None,
        format_size(release["size"]),
        time_cell(release["uploaded_at"]),
        release["uploaded_by"],
    ]


@connected
def start(
    client: Client,
    targets: Targets = None,
    every: All = False,
    group: GroupFilter = None,
    as_json: JsonOption = False,
) -> None:
    """Schedule jobs from now on, loading their plugins if need be. Nothing is caught up."""
    _command(client, "start", targets, every, group, as_json)


@connected
def stop(
    client: Client,
    targets: Targets = None,
    every: All = False,
    group: GroupFilter = None,
    now: Now = False,
    as_json: JsonOption = False,
) -> None:
    """Schedule no more runs. Those under way finish, and "jobyard run" still works."""
    _command(client, "stop", targets, every, group, as_json, now=now)


@connected
def restart(
    client: Client,
    targets: Targets = None,
    every: All = False,
    group: GroupFilter = None,
    now: Now = False,
    as_json: JsonOption = False,
) -> None:
    """Give plugins fresh workers, loading them if need be. A job that was stopped on purpose stays stopped."""
    _command(client, "restart", targets, every, group, as_json, now=now)


@connected
def unload(
    client: Client,
    targets: Plugins = None,
    every: All = False,
    group: GroupFilter = None,
    now: Now = False,
    as_json: JsonOption = False,
) -> None:
    """Stop plugins, call their teardown, and end their processes."""
    _command(client, "unload", targets, every, group, as_json, now=now)


@connected
def remove(
    client: Client,
    targets: Plugins = None,
    every: All = False,
    group: GroupFilter = None,
    now: Now = False,
    as_json: JsonOption = False,
) -> None:
    """Remove plugins. Their run history and data folders stay."""
    _command(client, "remove", targets, every, group, as_json, now=now)


@connected
def rollback(
    client: Client,
    targets: Plugins = None,
    every: All = False,
    group: GroupFilter = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="A version, or a release's id. By default, the one before."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make an earlier release live again."""
    _command(client, "rollback", targets, every, group, as_json, to=to)


def _command(
    client: Client,
    action: str,
    targets: list[str] | None,
    every: bool,
    group: str | None,
    as_json: bool,
    **more: object,
) -> None:
    if every and targets:
        raise WrongUsage("give either names or --all, not both")
    # An empty --group, as from a variable that is not set, must not widen the choice to every group.
    if not (targets or every or group) or group == "":
        raise WrongUsage(f"say what to {action}: a name, a glob, --group GROUP or --all")
    view = client.post("/commands", {"action": action, "targets": targets or ["*"], "group": group} | more)
    if as_json:
        print_json(view)
    else:
        _print_done(client, action, view)
        print_outcomes(view["hosts"])
    require_every_host(view["hosts"])


def _print_done(client: Client, action: str, view: Json) -> None:
    jobs, names = view["jobs"], view["plugins"]
    if action == "rollback":
        for name in names:
            plugin = client.get(f"/plugins/{name}")
            say(f"Rolled back {name} to {plugin['version']} ({plugin['release'][:SHORT_RELEASE]}).")
    elif names and (action in ("unload", "remove") or not jobs):
        paragraph(f"{_DONE[action]} {', '.join(names)}, with {format_count(len(jobs), 'job')}.")
    elif jobs:
        paragraph(f"{_DONE[action]} {format_count(len(jobs), 'job')}: {', '.join(jobs)}")
    else:
        say(f"There is nothing to {action}.")


def print_outcomes(hosts: list[Json]) -> None:
    rows = [
        [f"host {h['name']}", coloured("ok" if h["ok"] else "failed"), h["error"] or h["warning"] or ""]
        for h in hosts
    ]
    print_table(None, rows, indent="  ")


def require_every_host(hosts: list[Json]) -> None:
    if failed := [host["name"] for host in hosts if not host["ok"]]:
        raise Unavailable(
            f"it is recorded, but not in effect on {', '.join(failed)}; see how that stands with: jobyard hosts"
        )
