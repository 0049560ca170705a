"""Groups, users, tokens and secrets."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from jobyard.model.accounts import Role
from jobyard.model.tables import AnyCase, Table
from jobyard.operations.accounts import secrets, tokens, users_and_groups
from jobyard.operations.accounts.views import GroupView, NewTokenView, SecretView, TokenView, UserView
from jobyard.operations.paging import DEFAULT_LIMIT, offset_page
from jobyard.operations.views import Page
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.request_context import Visitor

router = APIRouter(tags=["teams"])


class GroupBody(Table):
    name: str
    trusted: bool = Field(default=False, description="Its code runs unconfined, and only admins maintain it.")


class UserBody(Table):
    name: str
    password: str | None = Field(default=None, description="Without one, they can only use tokens.")
    admin: bool = False
    roles: dict[str, Annotated[Role, AnyCase]] = {}


class UserChanges(Table):
    password: str | None = None
    current_password: str | None = Field(default=None, description="To change one's own, unless an admin.")
    admin: bool | None = None
    roles: dict[str, Annotated[Role | None, AnyCase]] | None = Field(
        default=None, description="null takes one away."
    )


class TokenBody(Table):
    name: str = Field(default="token", max_length=200)
    user: str | None = Field(default=None, description="By default, the caller.")
    expires_in: str | None = Field(default=None, description='Like "90d". By default, never.')


class SecretBody(Table):
    value: str


class LinkView(BaseModel):
    url: str


@router.get("/me")
async def who_am_i(visit: Visitor) -> UserView:
    return users_and_groups.who_am_i(visit.caller)


@router.get("/groups")
async def list_groups(visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[GroupView]:
    return offset_page(await visit.do(users_and_groups.list_groups), cursor, limit)


@router.post("/groups", status_code=201)
async def create_group(visit: Visitor, body: GroupBody) -> GroupView:
    return await visit.do(users_and_groups.create_group, body.name, trusted=body.trusted)


@router.delete("/groups/{group}", status_code=204)
async def delete_group(visit: Visitor, group: str) -> None:
    await visit.do(users_and_groups.delete_group, group)


@router.get("/users")
async def list_users(visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[UserView]:
    return offset_page(await visit.do(users_and_groups.list_users), cursor, limit)


@router.post("/users", status_code=201)
async def create_user(visit: Visitor, body: UserBody) -> UserView:
    return await visit.do(users_and_groups.create_user, **dict(body))


@router.patch("/users/{name}")
async def edit_user(visit: Visitor, name: str, body: UserChanges) -> UserView:
    return await visit.do(users_and_groups.edit_user, name, **dict(body))


@router.delete("/users/{name}", status_code=204)
async def delete_user(visit: Visitor, name: str) -> None:
    await visit.do(users_and_groups.delete_user, name)


@router.get("/tokens")
async def list_tokens(visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[TokenView]:
    return offset_page(await visit.do(tokens.list_tokens), cursor, limit)


@router.post("/tokens", status_code=201)
async def create_token(visit: Visitor, body: TokenBody) -> NewTokenView:
    """The token is shown this once."""
    return await visit.do(tokens.create_token, **dict(body))


@router.delete("/tokens/{token_id}", status_code=204)
async def revoke_token(visit: Visitor, token_id: str) -> None:
    await visit.do(tokens.revoke_token, token_id)


@router.post("/console/links", status_code=201)
async def create_link(request: Request, visit: Visitor) -> LinkView:
    """An address that signs the caller in to the console, once, within ten minutes."""
    base = visit.services.config.host.url or str(request.base_url)
    return LinkView(url=tokens.link_url(base, await visit.do(tokens.create_link)))


@router.get("/secrets")
async def list_secrets(
    visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SecretView]:
    """Names, and what uses each. No call returns a value."""
    return offset_page(await visit.do(secrets.list_secrets), cursor, limit)


@router.get("/groups/{group}/secrets")
async def list_group_secrets(
    visit: Visitor, group: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[SecretView]:
    return offset_page(await visit.do(secrets.list_secrets, group), cursor, limit)


@router.put("/groups/{group}/secrets/{name}", status_code=204)
async def set_secret(visit: Visitor, group: str, name: str, body: SecretBody) -> None:
    await visit.do(secrets.set_secret, group, name, body.value)


@router.delete("/groups/{group}/secrets/{name}", status_code=204)
async def delete_secret(visit: Visitor, group: str, name: str, force: bool = False) -> None:
    """One that is in use is only deleted with `force`."""
    await visit.do(secrets.delete_secret, group, name, force=force)
