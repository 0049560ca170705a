"""The parameters of a call that returns a list."""

from typing import Annotated, NamedTuple

from fastapi import Depends, Query

from jobyard.operations.paging import DEFAULT_LIMIT, MAX_LIMIT


class Paging(NamedTuple):
    cursor: Annotated[str | None, Query(description='The "next" of the page before.')] = None
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT


PagingDep = Annotated[Paging, Depends()]
