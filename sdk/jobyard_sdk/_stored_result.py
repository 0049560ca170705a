"""Turns what a job returned or raised into what is stored. Workers and `run_job` share these rules."""

import contextlib
import json
import math
import operator
import os
import traceback
from subprocess import CompletedProcess
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any, NamedTuple

from jobyard_sdk._json_data import Converter, TooLarge, describe_loss, encode, is_missing, size_of
from jobyard_sdk._result import Result

DEFAULT_MAX_VALUE = 2**20
PLAIN_OK = Result("ok")
_SUCCESSES = ("ok", "warning")
_MAX_LOSSES_SHOWN = 5
_LONG_MESSAGE = 4000
_OWN_FOLDERS = tuple(
    os.path.join(os.path.dirname(os.path.dirname(__file__)), package, "")
    for package in ("jobyard_sdk", "jobyard_runner")
)


class Unstorable(ValueError):
    """Its message says what could not be stored."""


class StoredParts(NamedTuple):
    result: Result  # without its value, and with a message that names what was left out
    value: str | None  # JSON
    state: str | None  # JSON; None if the stored state stays


def result_of_return(returned: object) -> Result:
    if returned is None:
        return PLAIN_OK
    if isinstance(returned, Result):
        return returned
    if _is_false(returned):
        return Result.critical("the job returned False")
    if isinstance(returned, GeneratorType | AsyncGeneratorType):
        fix = "use return instead of yield, or loop over the generator in run"
        return Result("exception", f"run returned a generator, so the code in it did not run; {fix}")
    if isinstance(returned, MethodType) and returned.__self__ is Result:
        name = f"Result.{returned.__name__}"
        return Result("exception", f"run returned {name} without calling it; write {name}()")
    if isinstance(returned, CompletedProcess) and (code := returned.returncode):
        return Result.critical(f"the command ended with return code {code}", code=code)
    if isinstance(returned, list | tuple):
        for item in returned:
            if isinstance(item, Result) and item.status not in _SUCCESSES:
                return Result.critical(item.message, code=item.code, value=returned)
    return Result.ok(value=returned)


def _is_false(returned: Any) -> bool:
    """Comparing arrays gives numpy's own False, which has a shape with no dimensions."""
    with contextlib.suppress(Exception):
        if getattr(returned, "shape", None) == ():
            return returned.tolist() is False
    return returned is False


def result_of_error(error: BaseException) -> Result:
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


def to_json(thing: object, what: str, limit: int) -> str:
    """Raises `Unstorable` unless all of it can be stored."""
    converter = Converter(what, limit)
    try:
        text = converter.to_text(thing)
    except TooLarge:
        raise Unstorable(describe_loss(what, (), _too_large(limit))) from None
    if converter.losses:
        raise Unstorable(converter.losses[0])
    return text


def stored_parts(result: Result, state: object, old_state: str, limit: int) -> StoredParts:
    """Keeps what it can. The work is done, so a loss is a warning, and never a failure that is retried."""
    losses: list[str] = []
    succeeded = result.status in _SUCCESSES
    new_state = _state_text(state, old_state, limit, losses) if succeeded else None
    value = None if result.value is None else _value_text(result.value, limit, losses)
    metrics = None if result.metrics is None else _metrics(result.metrics, limit, losses)
    status, message, detail = result.status, result.message, result.detail
    if not isinstance(detail, str):
        losses.append(describe_loss("the detail", (), f"this {type(detail).__name__} has no text"))
        detail = ""
    elif status != "exception" and size_of(detail) > limit:
        losses.append(describe_loss("the end of the detail", (), _too_large(limit)))
    if losses:
        status, message = "warning" if succeeded else status, _with_losses(message, losses)
    return StoredParts(Result(status, message, detail, result.code, None, metrics), value, new_state)


def _with_losses(message: str, losses: list[str]) -> str:
    shown = losses[:_MAX_LOSSES_SHOWN]
    if more := len(losses) - len(shown):
        shown.append(f"{more:,} more could not be stored")
    # The end of a long message may be cut.
    return "\n".join(filter(None, [*shown, message] if len(message) > _LONG_MESSAGE else [message, *shown]))


def _too_large(limit: int) -> str:
    allowed = f"{limit // 2**20}MiB" if limit % 2**20 == 0 else f"{limit:,} bytes"
    return f"it is too large (the limit, max_value, is {allowed}); keep large data in ctx.data_dir"


def _value_text(value: object, limit: int, losses: list[str]) -> str | None:
    converter = Converter("the value", limit)
    try:
        text: str | None = converter.to_text(value)
    except TooLarge:
        converter.losses.clear()
        text = _table_text(converter, value, {}, limit) if isinstance(value, dict) else None
        if text is None:
            converter.note((), _too_large(limit))
    if converter.found_result:
        has_comma = isinstance(value, tuple) and len(value) == 1
        fix = "remove the stray comma after it" if has_comma else "put only plain data in its value"
        losses.append(f"a Result is inside the value; return one Result, and {fix}")
    losses += converter.losses
    return None if text == "null" else text


def _state_text(state: object, old_state: str, limit: int, losses: list[str]) -> str | None:
    converter = Converter("ctx.state", limit)
    text = None
    if not isinstance(state, dict):
        converter.note((), f"it must be a dict, not {type(state).__name__}")
    else:
        with contextlib.suppress(TooLarge):
            text = converter.to_text(state) if state else "{}"
            if not converter.losses:
                return text
        converter.losses.clear()
        text = _table_text(converter, state, json.loads(old_state), limit)
    losses += (f"{loss} (the next run gets what was there before)" for loss in converter.losses)
    return text


def _table_text(converter: Converter, table: dict[Any, Any], old: dict[str, Any], limit: int) -> str | None:
    """Keeps whole entries, the smallest first. Any other entry keeps its old value, or is left out."""
    entries = converter.entries(table)
    kept = {key: _entry(key, encode(item)) for key, item in old.items() if key in entries}
    changed = {}
    for key, item in entries.items():
        losses_before = len(converter.losses)
        try:
            text = converter.to_text(item, (key,))
        except TooLarge:
            converter.note((key,), _too_large(limit))
        if len(converter.losses) == losses_before:
            changed[key] = _entry(key, text)
    room = limit - 1 - sum(map(size_of, kept.values()))
    growth = {key: size_of(entry) - size_of(kept.get(key, "")) for key, entry in changed.items()}
    for key in sorted(growth, key=growth.__getitem__):
        if growth[key] > max(room, 0):
            converter.note((key,), _too_large(limit))
        else:
            kept[key] = changed[key]
            room -= growth[key]
    if room < 0:
        converter.note((), _too_large(limit))
        return None
    return "{" + "".join(kept.get(key, "") for key in entries).removesuffix(",") + "}"


def _entry(key: str, text: str) -> str:
    return f"{encode(key)}:{text},"


def _metrics(metrics: object, limit: int, losses: list[str]) -> dict[str, float] | None:
    if not isinstance(metrics, dict):
        losses.append(describe_loss("the metrics", (), f"they must be a dict, not {type(metrics).__name__}"))
        return None
    numbers = {}
    for name, given in metrics.items():
        try:
            if (number := _finite_number(given)) is not None:
                numbers[name] = number
        except Exception as error:
            kind = f"it must be a number, not {type(given).__name__}"
            reason = "the number is too large" if isinstance(error, OverflowError) else kind
            losses.append(describe_loss("the metric", (name,), reason))
    if size_of(encode(numbers)) > limit:
        losses.append(describe_loss("the metrics", (), _too_large(limit)))
        return None
    return numbers


def _finite_number(given: Any) -> float | None:
    """None for NaN and the like. Raises for what is not a number."""
    if type(given) not in (int, float) and is_missing(given):
        return None
    if not math.isfinite(given):
        return None
    with contextlib.suppress(TypeError):
        return int(operator.index(given))
    return float(given)
