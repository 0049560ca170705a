"""Turns what a job returned or raised into what is stored. Workers and `run_job` share these rules."""

import dataclasses
import json
import os
import traceback
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from jobyard_sdk._nesting import MAX_DEPTH, is_too_deep
from jobyard_sdk._result import Result

DEFAULT_MAX_VALUE = 2**20
PLAIN_OK = Result("ok")
_OWN_FOLDERS = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), package, "")
    for package in ("jobyard_sdk", "jobyard_runner")
)


class Unstorable(ValueError):
    """Its message says what could not be stored."""


def result_of_return(returned: object) -> Result:
    if returned is None:
        return PLAIN_OK
    if isinstance(returned, Result):
        return returned
    if returned is False:
        return Result.critical("the job returned False")
    return Result.ok(value=returned)


def result_of_error(error: BaseException) -> Result:
    if isinstance(error, Unstorable):
        return Result("exception", str(error))
    if not isinstance(error, SystemExit):
        return Result("exception", summarise(error), format_traceback(error))
    if error.code in (None, 0):
        return PLAIN_OK
    code = error.code if isinstance(error.code, int) and abs(error.code) < 2**63 else None
    return Result("exception", f"the job called sys.exit({error.code!r})", format_traceback(error), code)


def summarise(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def format_traceback(error: BaseException) -> str:
    """Without jobyard's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OWN_FOLDERS)]
    return "".join(report.format())


def _plain(thing: Any) -> Any:
    if isinstance(thing, date | time):
        return thing.isoformat()
    if isinstance(thing, Decimal | UUID | PurePath | timedelta):
        return str(thing)
    if isinstance(thing, Enum):
        return thing.value
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=str)
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    if hasattr(thing, "model_dump"):
        return thing.model_dump(mode="json")
    if hasattr(thing, "tolist"):  # arrays, and numpy's numbers
        return thing.tolist()
    raise TypeError(f"{type(thing).__name__} is not JSON")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode


def to_json(thing: object, what: str, limit: int) -> str:
    try:
        text = _encode(thing)
    except (TypeError, ValueError, RecursionError) as error:
        raise Unstorable(
            f"{what} could not be stored: {error}; use text, finite numbers, lists and dicts"
        ) from None
    if is_too_deep(within_limit(text, what, limit)):
        raise Unstorable(f"{what} could not be stored: it is nested more than {MAX_DEPTH} deep; flatten it")
    return text


def within_limit(text: str, what: str, limit: int) -> str:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    if size > limit:
        allowed = f"{limit // 2**20}MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
        raise Unstorable(
            f"{what} could not be stored: it is too large ({size:,} bytes; the limit, max_value, is "
            f"{allowed}); keep large data in ctx.data_dir"
        )
    return text


def stored_parts(result: Result, state: object, limit: int) -> tuple[str | None, str | None]:
    """The value, and the state if the run succeeded, as JSON. Raises `Unstorable`."""
    value = None if result.value is None else to_json(result.value, "the value", limit)
    if result.detail and result.status != "exception":
        within_limit(result.detail, "the detail", limit)
    if result.metrics:
        to_json(result.metrics, "the metrics", limit)
    if result.status not in ("ok", "warning"):
        return value, None
    if not isinstance(state, dict):
        raise Unstorable(f"ctx.state could not be stored: it must be a dict, not {type(state).__name__}")
    return value, to_json(state, "ctx.state", limit) if state else "{}"
