"""The parameters of a call that returns a list."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Query

from jobyard.model.errors import NotFound
from jobyard.operations.paging import DEFAULT_LIMIT, MAX_LIMIT


class Paging(NamedTuple):
    cursor: Annotated[str | None, Query(description='The "next" of the page before.')] = None
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT


PagingDep = Annotated[Paging, Depends()]


def parse_id(text: str, kind: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise NotFound(f"there is no {kind} {text[:100]!r}; its id is a number")
    return int(text)
