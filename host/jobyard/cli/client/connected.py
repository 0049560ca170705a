"""What the commands that talk to a host have in common."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from jobyard.cli.client.api import Client, Json, connect
from jobyard.cli.options import HomeOption, TokenOption, UrlOption
from jobyard.cli.output import note, print_json, print_table, say
from jobyard.model.errors import JobyardError, Refused
from jobyard.model.names import DEFAULT_GROUP

_FINDING = {"home": HomeOption, "url": UrlOption, "token": TokenOption}
_TO_COMPLETE = 2.0


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """The command takes --home, --url and --token, and gets a `Client` as its first argument."""

    @functools.wraps(command)
    def with_client(**arguments: Any) -> None:
        command(connect(*(arguments.pop(name) for name in _FINDING)), **arguments)

    _, *parameters = inspect.signature(command).parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _FINDING.items()
    ]
    with_client.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_client.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_client


def names_from(**keys: str) -> Callable[[typer.Context, str], list[str]]:
    """Completes from the API's lists, each given with the key that names its items."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            client = connect(*(ctx.params.get(name) for name in _FINDING))
            client.patience = _TO_COMPLETE
            names = {item[key] for path, key in keys.items() for item in client.page(f"/{path}")["items"]}
        except JobyardError:
            return []
        return sorted(name for name in names if name.startswith(incomplete))

    return complete


JobArgument = Annotated[str, typer.Argument(metavar="JOB", autocompletion=names_from(jobs="id"))]
GroupOption = Annotated[
    str | None,
    typer.Option(
        "--group",
        metavar="GROUP",
        autocompletion=names_from(groups="name"),
        help="By default your only group, or for an admin, default.",
    ),
]
GroupFilter = Annotated[
    str | None,
    typer.Option(
        "--group", metavar="GROUP", autocompletion=names_from(groups="name"), help="Only this group's."
    ),
]
LimitOption = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="At most this many.")]


def own_group(client: Client) -> str:
    """Where a thing lands when no group is named."""
    me = client.get("/me")
    if me["admin"]:
        return DEFAULT_GROUP
    groups: list[str] = [group for group, role in me["roles"].items() if role == "maintainer"] or [
        *me["roles"]
    ]
    if not groups:
        raise Refused(f"{me['name']} has a role in no group; ask an admin")
    if len(groups) > 1:
        raise Refused(f"say which group, with --group: {', '.join(sorted(groups))}")
    return groups[0]


def show_list(
    page: Json, as_json: bool, headers: list[str], row: Callable[[Json], list[object]], *, empty: str
) -> None:
    if as_json:
        print_json(page)
    elif not page["items"]:
        say(empty)
    else:
        print_table(headers, map(row, page["items"]))
        if page["next"]:
            note("There are older ones; see more with --limit.")


def show_done(answer: object, as_json: bool, words: str) -> None:
    """`answer` is None where the API answers with no body."""
    if as_json:
        print_json({} if answer is None else answer)
    else:
        say(words)
