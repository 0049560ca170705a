"""Secrets. No page shows a value."""

from fastapi import APIRouter, Response

from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict
from jobyard.model.names import normalise_name
from jobyard.operations.accounts import secrets
from jobyard.web.console.forms import Field, FieldKind, Form, Section, Sent, blaming
from jobyard.web.console.pages.people import group_field
from jobyard.web.console.rendering import AtDesk

router = APIRouter()

_VALUE = Field(
    "value", "Value", "It is stored encrypted, and never shown again.", FieldKind.PROSE, required=True
)


@router.get("/secrets")
def list_secrets(desk: AtDesk) -> Response:
    return desk.page("secrets.html", secrets=desk.do(secrets.list_secrets))


@router.get("/secrets/new")
def new_form(desk: AtDesk) -> Response:
    fields = [Field("name", "Name", required=True), group_field(desk), _VALUE]
    form = Form("New secret", "/secrets", "Save", [Section("", fields)], "/secrets", hidden={"new": "yes"})
    return desk.page("form.html", form=form)


@router.get("/secrets/{group}/{name}")
def replace_form(desk: AtDesk, group: str, name: str) -> Response:
    desk.caller.require(Role.MAINTAINER, group)
    intro, hidden = f"In group {group}. Any value that it has is replaced.", {"group": group, "name": name}
    form = Form(f"Set {name}", "/secrets", "Save", [Section("", [_VALUE])], "/secrets", intro, hidden)
    return desk.page("form.html", form=form)


@router.post("/secrets")
def set_secret(desk: AtDesk, typed: Sent) -> Response:
    with blaming("name"):
        group, name = typed.text("group"), normalise_name(typed.text("name"))
    if "new" in typed and any(s.name == name and not s.missing for s in desk.do(secrets.list_secrets, group)):
        raise Conflict("this group has a secret of that name; choose another, or replace it", path=("name",))
    desk.do(secrets.set_secret, group, name, typed.text("value"))
    return desk.done(f"Saved {name}.", "/secrets")


@router.post("/secrets/{group}/{name}/delete")
def delete_secret(desk: AtDesk, group: str, name: str, typed: Sent) -> Response:
    desk.do(secrets.delete_secret, group, name, force="force" in typed)
    return desk.done(f"Deleted {name}.")
