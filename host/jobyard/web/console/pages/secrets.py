"""Secrets. No page shows a value."""

from fastapi import APIRouter, Response

from jobyard.model.accounts import Role
from jobyard.model.errors import Conflict
from jobyard.model.names import normalise_name
from jobyard.operations.accounts import secrets
from jobyard.web.console.forms import Field, FieldKind, Form, FormDep, Section, errors_on_field
from jobyard.web.console.pages.users_and_groups import group_field
from jobyard.web.console.rendering import PageDep

router = APIRouter()

_VALUE = Field(
    "value", "Value", "It is stored encrypted, and never shown again.", FieldKind.PROSE, required=True
)


@router.get("/secrets")
def list_secrets(ctx: PageDep) -> Response:
    return ctx.render("secrets.html", secrets=ctx.call(secrets.list_secrets))


@router.get("/secrets/new")
def new_form(ctx: PageDep) -> Response:
    fields = [Field("name", "Name", required=True), group_field(ctx), _VALUE]
    form = Form("New secret", "/secrets", "Save", [Section("", fields)], "/secrets", hidden={"new": "yes"})
    return ctx.render_form(form)


@router.get("/secrets/{group}/{name}")
def replace_form(ctx: PageDep, group: str, name: str) -> Response:
    ctx.caller.require(Role.MAINTAINER, group)
    intro, hidden = f"In group {group}. Any value that it has is replaced.", {"group": group, "name": name}
    form = Form(f"Set {name}", "/secrets", "Save", [Section("", [_VALUE])], "/secrets", intro, hidden)
    return ctx.render_form(form)


@router.post("/secrets")
def set_secret(ctx: PageDep, data: FormDep) -> Response:
    with errors_on_field("name"):
        group, name = data.text("group"), normalise_name(data.text("name"))
    if "new" in data and any(s.name == name and not s.missing for s in ctx.call(secrets.list_secrets, group)):
        raise Conflict("this group has a secret of that name; choose another, or replace it", path=("name",))
    ctx.call(secrets.set_secret, group, name, data.text("value"))
    return ctx.done(f"Saved {name}.", "/secrets")


@router.post("/secrets/{group}/{name}/delete")
def delete_secret(ctx: PageDep, group: str, name: str, data: FormDep) -> Response:
    ctx.call(secrets.delete_secret, group, name, force="force" in data)
    return ctx.done(f"Deleted {name}.")
