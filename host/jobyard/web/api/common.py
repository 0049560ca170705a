"""What many routes take."""

from typing import Annotated

from fastapi import Query

from jobyard.operations.paging import LARGEST_LIMIT

Limit = Annotated[int, Query(ge=1, le=LARGEST_LIMIT)]
Cursor = Annotated[str | None, Query(description='The "next" of the page before.')]
