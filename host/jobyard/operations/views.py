"""What operations return. The API sends these as JSON, and the console renders them."""

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, Field, PlainSerializer, WithJsonSchema

from jobyard.model.timestamps import rfc3339

T = TypeVar("T")

# Microseconds in Python, RFC 3339 in JSON.
Time = Annotated[
    int, PlainSerializer(rfc3339, when_used="json"), WithJsonSchema({"type": "string", "format": "date-time"})
]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None


class HostOutcome(BaseModel):
    name: str
    ok: bool
    error: str | None = None
    warning: str | None = Field(default=None, description="It was done, but a teardown failed.")
