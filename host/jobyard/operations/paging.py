"""Pages of a list."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jobyard.model.errors import Refused
from jobyard.operations.views import Page

T = TypeVar("T")

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


def page_of(items: Sequence[T], limit: int, key: Callable[[T], Any]) -> Page[T]:
    """`items` were fetched with `limit + 1`, to learn whether there are more."""
    more = len(items) > limit
    return Page(items=list(items[:limit]), next=str(key(items[limit - 1])) if more else None)


def offset_page(items: Sequence[T], cursor: str | None, limit: int) -> Page[T]:
    """For a list that is short enough to be fetched whole."""
    start = numeric_cursor(cursor) or 0
    return page_of(items[start : start + limit + 1], limit, lambda _: start + limit)


def numeric_cursor(cursor: str | None) -> int | None:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise Refused('this is not a cursor; pass the "next" of the page before', path=("cursor",))
    return int(cursor) if cursor else None
