"""Signing in and out, and one's own password and tokens."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from jobyard.model.errors import Refused, Throttled, Unauthenticated
from jobyard.operations.accounts import tokens, users_and_groups
from jobyard.web.console.forms import Field, FieldKind, Form, Section, Sent, blaming
from jobyard.web.console.rendering import AtDesk, render
from jobyard.web.error_responses import status_of
from jobyard.web.middleware.sessions import SIGN_IN, keep_session

router = APIRouter()

# Browsers read "//host", "/\host" and "/<tab>/host" as another site.
_LOCAL_ADDRESS = re.compile(r"/(?!/)[!-\[\]-~]*")


def _sign_in_page(status: int = 200, *, then: str = "/", name: str = "", error: str = "") -> Response:
    return render("sign_in.html", status, then=then, name=name, error=error)


@router.get(SIGN_IN)
def sign_in_page(next: str = "/") -> Response:
    return _sign_in_page(then=next)


@router.post(SIGN_IN)
def sign_in(request: Request, typed: Sent) -> Response:
    name, then = typed.text("name"), typed.text("next")
    try:
        token = tokens.sign_in(request.app.state.services, name, typed.text("password"))
    except (Unauthenticated, Throttled) as error:
        return _sign_in_page(status_of(error), then=then, name=name, error=str(error))
    onward = RedirectResponse(then if _LOCAL_ADDRESS.fullmatch(then) else "/", 303)
    return keep_session(request, onward, token)


@router.get("/enter/{code}")
def enter(request: Request, code: str) -> Response:
    try:
        token = tokens.sign_in_by_link(request.app.state.services, code)
        response = keep_session(request, RedirectResponse("/", 303), token)
    except Unauthenticated as error:
        response = _sign_in_page(401, error=str(error))
    response.headers["Referrer-Policy"] = "no-referrer" if response.status_code == 303 else "strict-origin"
    return response


@router.post("/sign-out")
def sign_out(desk: AtDesk) -> Response:
    desk.do(tokens.sign_out)
    return keep_session(desk.request, RedirectResponse(SIGN_IN, 303), None)


@router.get("/account")
def account(desk: AtDesk) -> Response:
    fields = [
        Field(
            "password", "New password", kind=FieldKind.PASSWORD, required=True, autocomplete="new-password"
        ),
        Field(
            "again", "New password again", kind=FieldKind.PASSWORD, required=True, autocomplete="new-password"
        ),
    ]
    if not desk.caller.admin:
        current = Field(
            "current_password", "Current password", kind=FieldKind.PASSWORD, autocomplete="current-password"
        )
        fields.insert(0, current)
    section = Section("Password", fields, "Changing it signs you out everywhere else.")
    form = Form("", "/account/password", "Change password", [section], username=desk.caller.name)
    return desk.page("account.html", form=form)


@router.post("/account/password")
def change_password(desk: AtDesk, typed: Sent) -> Response:
    name, password = desk.caller.name, typed.text("password")
    if password != typed.text("again"):
        raise Refused("the two passwords differ; type the new one again", path=("again",))
    desk.do(
        users_and_groups.edit_user, name, password=password, current_password=typed.text("current_password")
    )
    token = tokens.sign_in(desk.visit.services, name, password)
    return keep_session(desk.request, desk.done("Your password is changed.", "/account"), token)


@router.get("/tokens")
def list_tokens(desk: AtDesk) -> Response:
    fields = [
        Field("name", "Name", "What it is for.", required=True),
        Field("expires_in", "Expires in", "Like 90d.", placeholder="Never"),
    ]
    if desk.caller.admin:
        users = [user.name for user in desk.do(users_and_groups.list_users)]
        fields.append(Field("user", "User", "It has their rights.", value=desk.caller.name, choices=users))
    form = Form("", "/tokens", "Create token", [Section("New token", fields)])
    return desk.page("tokens.html", tokens=desk.do(tokens.list_tokens), form=form)


@router.post("/tokens")
def create_token(desk: AtDesk, typed: Sent) -> Response:
    if len(name := typed.text("name").strip()) > 200:
        raise Refused("the name is too long; use at most 200 characters", path=("name",))
    with blaming("expires_in"):
        made = desk.do(tokens.create_token, name, typed.get("user"), typed.text("expires_in").strip() or None)
    return desk.done("Copy the token now. It is not shown again.", token=made.token)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(desk: AtDesk, token_id: str) -> Response:
    desk.do(tokens.revoke_token, token_id)
    return desk.done("The token is revoked.")
