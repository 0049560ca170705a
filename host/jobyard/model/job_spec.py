"""The keys of a job, which are the same in a manifest, the API and jobyard.toml."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from jobyard.model.errors import Refused
from jobyard.model.run_status import FAILURES, Status
from jobyard.model.secret_refs import find_references, secret_name
from jobyard.model.tables import AnyCase, JobId, Name, OneOrMany, Positive, Seconds, Size, Table, fold_keys
from jobyard_sdk._nesting import DEEPEST, is_too_deep

# Job keys as somebody wrote them, in JSON's types.
Keys = dict[str, Any]
MERGED_BY_ENTRY = ("settings", "env")


def _failure(status: Status) -> Status:
    if status not in FAILURES | {Status.WARNING}:
        raise ValueError(f'"{status}" is not retried; choose from warning, {", ".join(sorted(FAILURES))}')
    return status


def _environment(variables: dict[str, Any]) -> dict[str, Any]:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} cannot name a variable; leave out = and control characters")
        if not (isinstance(value, str | int | float) or secret_name(value)) or "\0" in str(value):
            raise ValueError(f'{name} must be text or {{ secret = "name" }}')
    return variables


class Retry(Table):
    times: int = Field(default=3, ge=0, le=1000)
    delay: Seconds = 30.0
    backoff: float = Field(default=1, ge=1, le=100)
    on: Annotated[frozenset[Annotated[Status, AnyCase, AfterValidator(_failure)]], OneOrMany] = FAILURES - {
        Status.LOST
    }


class Ignore(Table):
    exception: str | None = None
    message: str | None = None
    times: int = Field(default=3, ge=1, le=1000)
    retry_after: Seconds = 30.0

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.exception or self.message):
            raise ValueError("say what to ignore: set exception, message or both")
        return self


class Expect(Table):
    success_by: str | None = None
    days: str | list[str] | None = None
    within: Annotated[Seconds, Positive] | None = None
    success_every: Annotated[Seconds, Positive] | None = None
    duration: Annotated[Seconds, Positive] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.success_by and (self.days or self.within):
            raise ValueError('days and within qualify a deadline; add one, like success_by = "07:00"')
        if not (self.success_by or self.success_every or self.duration):
            raise ValueError("say what to expect: set success_by, success_every or duration")
        return self


class JobSpec(Table):
    """Checked job keys. Schedules and zones stay as written: `jobyard.schedules` reads them."""

    class_: str | None = Field(default=None, alias="class")
    uses: JobId | None = None
    template: bool = False
    description: str = ""
    group: Name | None = None
    settings: dict[str, Any] = {}
    env: Annotated[dict[str, Any], AfterValidator(_environment)] = {}
    enabled: bool = True
    schedule: Annotated[list[Any], OneOrMany] = []
    timezone: str | None = None
    after: Annotated[tuple[JobId, ...], OneOrMany] = ()
    after_any: Annotated[tuple[JobId, ...], OneOrMany] = ()
    timeout: Annotated[Seconds, Positive] | None = None
    grace: Seconds = 5.0
    memory: Size | None = None
    overlap: Annotated[Literal["skip", "queue", "allow", "replace"], AnyCase] = "skip"
    missed: Annotated[Literal["once", "skip", "all"], AnyCase] = "once"
    missed_within: Annotated[Seconds, Positive] | None = None
    retry: Retry | None = None
    ignore: Annotated[tuple[Ignore, ...], OneOrMany] = ()
    expect: Annotated[tuple[Expect, ...], OneOrMany] = ()
    hosts: Annotated[Literal["any", "all"], AnyCase] = "any"
    labels: Annotated[frozenset[Name], OneOrMany] = frozenset()
    shards: int = Field(default=1, ge=1, le=10_000)

    @property
    def secrets(self) -> frozenset[str]:
        return frozenset(name for _, name in find_references([self.settings, self.env]))


@lru_cache(maxsize=16_384)
def read_spec(stored: str) -> JobSpec:
    """The effective keys of a job, from the JSON in which they are stored."""
    return JobSpec.parse(json.loads(stored))


def merge_keys(*layers: Mapping[str, Any] | None) -> Keys:
    """Later layers win, key by key and setting by setting. `None` takes a key away."""
    merged: Keys = {}
    for layer in layers:
        for key, value in (layer or {}).items():
            if key in MERGED_BY_ENTRY and isinstance(value, dict):
                entries = merged.get(key, {}) | value
                value = {name: item for name, item in entries.items() if item is not None} or None
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = value
    return merged


def clean_keys(table: object) -> Keys:
    """One layer of job keys, checked as far as it can be alone, with each key in its plain spelling."""
    if not isinstance(table, Mapping):
        raise Refused('a job must be a table of keys, like { schedule = "@daily" }')
    keys = fold_keys(table)
    try:
        text = json.dumps(keys, allow_nan=False, ensure_ascii=False)
        text.encode()  # which half a character cannot be
        if is_too_deep(text):
            raise ValueError(f"it is nested more than {DEEPEST} deep")
    except (ValueError, TypeError, RecursionError) as error:
        raise Refused(
            f"a value cannot be stored ({error}); use text, finite numbers, lists and tables"
        ) from None
    known = JobSpec.known_keys()
    spec = JobSpec.parse({key: None for key in keys if key not in known} | merge_keys(keys))
    list(find_references(spec.settings))
    return keys | {
        key: getattr(spec, key) for key in ("uses", "group", "enabled", "template") if keys.get(key)
    }
