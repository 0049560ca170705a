"""Options, completion and output for the commands that call a host."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from jobyard.cli.client.api import Client, Json, connect
from jobyard.cli.options import HomeOption, JsonOption, TokenOption, UrlOption
from jobyard.cli.output import note, print_json, print_table, say
from jobyard.model.errors import JobyardError, Refused
from jobyard.model.names import DEFAULT_GROUP

_HOST_OPTIONS = {"home": HomeOption, "url": UrlOption, "token": TokenOption}
_COMPLETION_TIMEOUT = 2.0

as_json = ContextVar("as_json", default=False)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --json, --home, --url and --token. Sets `as_json`, and passes a `Client` as the first argument."""

    @functools.wraps(command)
    def with_client(json: bool, **arguments: Any) -> None:
        as_json.set(json)
        command(connect(*(arguments.pop(name) for name in _HOST_OPTIONS)), **arguments)

    _, *parameters = signature(command).parameters.values()
    parameters.append(Parameter("json", Parameter.KEYWORD_ONLY, default=False, annotation=JsonOption))
    for name, option in _HOST_OPTIONS.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    with_client.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_client.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_client


def names_from(**keys: str) -> Callable[[typer.Context, str], list[str]]:
    """Shell completion: `names_from(jobs="id")` offers the `id` of each item in /jobs."""

    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        try:
            client = connect(*(ctx.params.get(name) for name in _HOST_OPTIONS))
            client.read_timeout = _COMPLETION_TIMEOUT
            names = {item[key] for path, key in keys.items() for item in client.page(f"/{path}")["items"]}
        except JobyardError:
            return []
        return sorted(name for name in names if name.startswith(incomplete))

    return complete


JobArgument = Annotated[str, typer.Argument(metavar="JOB", autocompletion=names_from(jobs="id"))]
AnyJob = Annotated[
    str | None, typer.Argument(metavar="JOB", autocompletion=names_from(jobs="id"), help="By default, all.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help='Its number, from "jobyard runs".')]
_group = functools.partial(typer.Option, "--group", metavar="GROUP", autocompletion=names_from(groups="name"))
GroupOption = Annotated[str | None, _group(help="By default your only group, or for an admin, default.")]
GroupFilter = Annotated[str | None, _group(help="Only this group's.")]
LimitOption = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="At most this many.")]


def own_group(client: Client) -> str:
    """The group to use when --group is not given."""
    me = client.get("/me")
    if me["admin"]:
        return DEFAULT_GROUP
    roles: dict[str, str] = me["roles"]
    groups = [group for group, role in roles.items() if role == "maintainer"] or list(roles)
    if not groups:
        raise Refused(f"{me['name']} has a role in no group; ask an admin")
    if len(groups) > 1:
        raise Refused(f"say which group, with --group: {', '.join(sorted(groups))}")
    return groups[0]


def show_list(page: Json, headers: list[str], row: Callable[[Json], list[object]], *, empty: str) -> None:
    if as_json.get():
        print_json(page)
    elif not page["items"]:
        say(empty)
    else:
        print_table(headers, map(row, page["items"]))
        if page["next"]:
            note("There are older ones; see more with --limit.")


def show_done(answer: object, text: str) -> None:
    """`answer` is None where the API answers with no body."""
    if as_json.get():
        print_json({} if answer is None else answer)
    else:
        say(text)
