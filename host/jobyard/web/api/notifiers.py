"""Notifiers, and what they have delivered."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from jobyard.operations.notifiers import notifiers
from jobyard.operations.notifiers.views import DeliveryView, NotifierTestView, NotifierView
from jobyard.operations.paging import DEFAULT_LIMIT, numeric_cursor, offset_page, page_of
from jobyard.operations.views import Page
from jobyard.web.api.common import Cursor, Limit
from jobyard.web.request_context import Visitor

router = APIRouter(tags=["notifiers"])


@router.get("/notifiers")
async def list_notifiers(
    visit: Visitor, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[NotifierView]:
    return offset_page(await visit.do(notifiers.list_notifiers), cursor, limit)


@router.get("/groups/{group}/notifiers")
async def list_group_notifiers(
    visit: Visitor, group: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[NotifierView]:
    return offset_page(await visit.do(notifiers.list_notifiers, group), cursor, limit)


@router.put("/groups/{group}/notifiers/{name}")
async def put_notifier(
    visit: Visitor,
    group: str,
    name: str,
    body: Annotated[dict[str, Any], Body(description="The keys of a notifier in jobyard.toml.")],
) -> NotifierView:
    return await visit.do(notifiers.put_notifier, group, name, body)


@router.delete("/groups/{group}/notifiers/{name}", status_code=204)
async def delete_notifier(visit: Visitor, group: str, name: str) -> None:
    await visit.do(notifiers.delete_notifier, group, name)


@router.post("/groups/{group}/notifiers/{name}/test")
async def test_notifier(visit: Visitor, group: str, name: str) -> NotifierTestView:
    """Sends a message at once, or says why it cannot."""
    return await visit.do(notifiers.test_notifier, group, name)


@router.get("/deliveries")
async def list_deliveries(
    visit: Visitor,
    group: str | None = None,
    notifier: str | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[DeliveryView]:
    """The newest first."""
    found = await visit.do(
        notifiers.list_deliveries, group, notifier, before=numeric_cursor(cursor), limit=limit + 1
    )
    return page_of(found, limit, lambda delivery: delivery.position)
