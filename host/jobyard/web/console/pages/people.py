"""Users and groups."""

from fastapi import APIRouter, Response

from jobyard.model.accounts import Role
from jobyard.model.errors import Forbidden, NotFound
from jobyard.model.names import DEFAULT_GROUP
from jobyard.operations.accounts import users_and_groups
from jobyard.operations.accounts.views import UserView
from jobyard.web.console.forms import Field, FieldKind, Form, Section, Sent, Typed, blaming
from jobyard.web.console.rendering import AtDesk, PageContext

router = APIRouter()

_ROLES = "roles."


def maintained_groups(desk: PageContext) -> list[str]:
    groups = desk.do(users_and_groups.list_groups)
    return [group.name for group in groups if desk.caller.may(Role.MAINTAINER, group.name)]


def group_field(desk: PageContext) -> Field:
    """Where a new thing goes."""
    if not (groups := maintained_groups(desk)):
        raise Forbidden("this takes the maintainer role in a group; ask an admin")
    return Field("group", "Group", value=DEFAULT_GROUP if desk.caller.admin else groups[0], choices=groups)


@router.get("/people")
def list_people(desk: AtDesk) -> Response:
    return desk.page(
        "people.html",
        users=desk.do(users_and_groups.list_users),
        groups=desk.do(users_and_groups.list_groups),
    )


def _user_sections(desk: PageContext, user: UserView | None) -> list[Section]:
    hint = "Leave it blank to keep it." if user else "Without one, they can only use tokens."
    basics = [
        *([] if user else [Field("name", "Name", required=True)]),
        Field("password", "Password", hint, FieldKind.PASSWORD, autocomplete="new-password"),
        Field(
            "admin",
            "Admin",
            "May do everything, in every group.",
            FieldKind.SWITCH,
            bool(user and user.admin),
        ),
    ]
    roles = [
        Field(
            _ROLES + group.name,
            group.name,
            value=user.roles.get(group.name) if user else None,
            choices=[None, *(role for role in Role if not (group.trusted and role == Role.MAINTAINER))],
            placeholder="no access",
        )
        for group in desk.do(users_and_groups.list_groups)
    ]
    meaning = "A viewer reads. An operator also starts, stops and runs. A maintainer also uploads and edits."
    return [Section("", basics), Section("Roles", roles, meaning)]


def _roles(typed: Typed) -> dict[str, Role | None]:
    known = {role.value: role for role in Role}
    return {name.removeprefix(_ROLES): known.get(typed[name]) for name in typed if name.startswith(_ROLES)}


@router.get("/people/new-user")
def new_user_form(desk: AtDesk) -> Response:
    desk.caller.require_admin("add a user")
    form = Form("New user", "/users", "Add user", _user_sections(desk, None), "/people")
    return desk.page("form.html", form=form)


@router.post("/users")
def create_user(desk: AtDesk, typed: Sent) -> Response:
    roles = {group: role for group, role in _roles(typed).items() if role}
    password = typed.text("password") or None
    user = desk.do(
        users_and_groups.create_user, typed.text("name"), password, admin="admin" in typed, roles=roles
    )
    return desk.done(f"Added {user.name}.", "/people")


@router.get("/users/{name}")
def user_form(desk: AtDesk, name: str) -> Response:
    user = next((user for user in desk.do(users_and_groups.list_users) if user.name == name), None)
    if user is None:
        raise NotFound("there is no such user")
    sections = _user_sections(desk, user)
    form = Form(f"Edit {name}", f"/users/{name}", "Save", sections, "/people", username=name)
    return desk.page("form.html", form=form)


@router.post("/users/{name}")
def edit_user(desk: AtDesk, name: str, typed: Sent) -> Response:
    password = typed.text("password") or None
    user = desk.do(
        users_and_groups.edit_user, name, password=password, admin="admin" in typed, roles=_roles(typed)
    )
    return desk.done(f"Saved {user.name}.", "/people")


@router.post("/users/{name}/delete")
def delete_user(desk: AtDesk, name: str) -> Response:
    desk.do(users_and_groups.delete_user, name)
    return desk.done(f"Deleted {name}.")


@router.get("/people/new-group")
def new_group_form(desk: AtDesk) -> Response:
    desk.caller.require_admin("add a group")
    trust = "Its code runs unconfined, with the host's own rights, so only admins maintain it."
    fields = [Field("name", "Name", required=True), Field("trusted", "Trusted", trust, FieldKind.SWITCH)]
    form = Form("New group", "/groups", "Add group", [Section("", fields)], "/people")
    return desk.page("form.html", form=form)


@router.post("/groups")
def create_group(desk: AtDesk, typed: Sent) -> Response:
    with blaming("name"):
        group = desk.do(users_and_groups.create_group, typed.text("name"), trusted="trusted" in typed)
    return desk.done(f"Added {group.name}.", "/people")


@router.post("/groups/{name}/delete")
def delete_group(desk: AtDesk, name: str) -> Response:
    desk.do(users_and_groups.delete_group, name)
    return desk.done(f"Deleted {name}.")
