"""`jobyard user`."""

from typing import Annotated

import typer

from jobyard.cli.client.api import Client, Json, segment
from jobyard.cli.client.connected import connected, names_from, show_done, show_list
from jobyard.cli.options import WrongUsage
from jobyard.cli.prompts import ask, is_interactive, read_stdin
from jobyard.model.errors import Refused

app = typer.Typer(help="People, and their roles: viewer, operator or maintainer.")

_user_names = names_from(users="name")
UserArgument = Annotated[str, typer.Argument(metavar="USER", autocompletion=_user_names)]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="GROUP=ROLE", help="Like finance=operator. Repeatable.")
]
FromStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read the password from stdin, as it is from any pipe.")
]


@app.command("list")
@connected
def list_users(client: Client) -> None:
    """List the users."""
    page = client.page("/users")
    show_list(page, ["USER", "ROLES"], lambda user: [user["name"], _rights(user)], empty="No users.")


@app.command()
@connected
def me(client: Client) -> None:
    """Show whose token is in use."""
    user = client.get("/me")
    show_done(user, f"{user['name']}: {_rights(user)}")


@app.command()
@connected
def add(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    roles: Roles = None,
    admin: Annotated[bool, typer.Option("--admin", help="They may do everything, in every group.")] = False,
    from_stdin: FromStdin = False,
    no_password: Annotated[bool, typer.Option("--no-password", help="They can only use tokens.")] = False,
) -> None:
    """Add a user. The password is asked for, or read from a pipe."""
    if no_password and from_stdin:
        raise WrongUsage("give either --password-stdin or --no-password, not both")
    body: Json = {"name": name, "admin": admin, "roles": _roles(roles)}
    try:
        password = None if no_password else _one_line(ask("password", from_stdin=from_stdin, twice=True))
    except Refused as error:
        raise Refused(f"{error}. For a user with tokens only, give --no-password") from None
    user = client.post("/users", body | {"password": password})
    show_done(user, f"Added {user['name']}: {_rights(user)}")


@app.command("set")
@connected
def set_rights(
    client: Client,
    name: UserArgument,
    roles: Roles = None,
    revoked: Annotated[
        list[str] | None, typer.Option("--revoke", metavar="GROUP", help="Take away their role there.")
    ] = None,
    admin: Annotated[
        bool | None, typer.Option("--admin/--no-admin", help="Whether they are an admin.")
    ] = None,
) -> None:
    """Change a user's roles. It is in effect at once."""
    changes = _roles(roles) | dict.fromkeys(revoked or ())
    if not changes and admin is None:
        raise WrongUsage("say what to change: --role, --revoke, --admin or --no-admin")
    user = client.patch(f"/users/{segment(name)}", {"roles": changes or None, "admin": admin})
    show_done(user, f"{user['name']}: {_rights(user)}")


@app.command()
@connected
def password(
    client: Client,
    name: Annotated[
        str | None, typer.Argument(metavar="USER", autocompletion=_user_names, help="By default, you.")
    ] = None,
    from_stdin: FromStdin = False,
) -> None:
    """Set a password, which ends that user's console sessions.

    Unless you are an admin, the current one is needed too: in a pipe, on the line before the new one.
    """
    caller = client.get("/me")
    if caller["admin"]:
        current, new = None, ask("new password", from_stdin=from_stdin, twice=True)
    elif is_interactive() and not from_stdin:
        current, new = ask("current password"), ask("new password", twice=True)
    else:
        current, _, new = read_stdin("password").replace("\r\n", "\n").rstrip("\n").partition("\n")
        if not new:
            raise Refused("pipe in two lines: the current password, and then the new one")
    body = {"password": _one_line(new), "current_password": current}
    user = client.patch(f"/users/{segment(caller['name'] if name is None else name)}", body)
    show_done(user, f"{user['name']} has a new password.")


@app.command()
@connected
def delete(client: Client, name: UserArgument) -> None:
    """Delete a user, with their tokens."""
    client.delete(f"/users/{segment(name)}")
    show_done(None, f"Deleted {name}.")


def _roles(pairs: list[str] | None) -> dict[str, str | None]:
    roles: dict[str, str | None] = {}
    for pair in pairs or ():
        group, equals, role = pair.replace(":", "=").partition("=")
        if not equals:
            raise WrongUsage(f"{pair[:100]!r} is not GROUP=ROLE; write it like finance=operator")
        roles[group.strip()] = role
    return roles


def _one_line(text: str) -> str:
    if "\n" in text:
        raise Refused("a password is one line, and stdin holds several; check what is piped in")
    return text


def _rights(user: Json) -> str:
    roles = [f"{role} in {group}" for group, role in sorted(user["roles"].items())]
    return ", ".join(["admin"] * user["admin"] + roles) or "no role"
