"""Converts what a job hands back to JSON, and notes each part that JSON cannot hold."""

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

from jobyard_sdk._json_depth import MAX_DEPTH
from jobyard_sdk._result import Result

_MAX_INTEGER = 10**4300  # Python does not read a longer one
_MAX_CONVERSIONS = 5
_MAX_KEY_SHOWN = 100
_MAX_KEYS_SHOWN = 6

encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class TooLarge(Exception):
    pass


class _NotJson(Exception):
    """Its message says why."""


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def describe_loss(what: str, path: tuple[object, ...], reason: str) -> str:
    # A key is shown whole or not at all, since half of a secret would not be masked.
    keys = (repr(key) if len(str(key)) <= _MAX_KEY_SHOWN else "..." for key in path[:_MAX_KEYS_SHOWN])
    place = " at " + "".join(f"[{key}]" for key in keys) if path else ""
    return f"{what}{place} could not be stored: {reason}"


def is_missing(thing: Any) -> bool:
    """Whether it is None, NaN, an infinity, or one of pandas' missing values."""
    if isinstance(thing, Decimal):
        return not thing.is_finite()
    if isinstance(thing, Real):
        return bool(thing != thing or abs(thing) == math.inf)
    return thing is None or type(thing).__name__ in ("NAType", "NaTType")


class Converter:
    """Puts null in place of what it cannot convert, and says why in `losses`."""

    def __init__(self, what: str, limit: int) -> None:
        self.losses: list[str] = []
        self.found_result = False
        self._what = what
        self._limit = self._room = limit
        self._parents: set[int] = set()

    def to_text(self, thing: object, path: tuple[object, ...] = ()) -> str:
        """Raises `TooLarge`."""
        self._room = self._limit
        text = encode(self._convert(thing, path))
        if size_of(text) > self._limit:
            raise TooLarge
        return text

    def entries(self, table: Mapping[Any, Any], path: tuple[object, ...] = ()) -> dict[str, Any]:
        """Makes each key text, as JSON writes it."""
        entries = {}
        for key, item in list(table.items()):
            name = key if type(key) is str else _key_text(key)
            if name is None:
                self.note(path, f"a key is {type(key).__name__}, not text")
            elif name in entries:
                self.note((*path, name), "two keys are the same as text")
            else:
                entries[name] = item
        return entries

    def note(self, path: tuple[object, ...], reason: str) -> None:
        self.losses.append(describe_loss(self._what, path, reason))

    def _convert(self, thing: Any, path: tuple[object, ...]) -> Any:
        # Counts less than the true size. It only ends the work on huge data early.
        self._room -= len(thing) + 1 if type(thing) is str else 1
        if self._room < 0:
            raise TooLarge
        if type(thing) is str:
            return thing
        try:
            plain = _plain(thing)
            if not isinstance(plain, dict | list | tuple):
                return plain
            self.found_result |= isinstance(thing, Result)
            if id(thing) in self._parents:
                raise _NotJson("it contains itself")
            if plain and len(path) >= MAX_DEPTH:
                raise _NotJson(f"it is nested more than {MAX_DEPTH} deep; flatten it")
            self._parents.add(id(thing))
            try:
                if isinstance(plain, dict):
                    entries = self.entries(plain, path).items()
                    return {key: self._convert(item, (*path, key)) for key, item in entries}
                return [self._convert(item, (*path, index)) for index, item in enumerate(plain)]
            finally:
                self._parents.remove(id(thing))
        except TooLarge:
            raise
        except _NotJson as error:
            self.note(path, str(error))
        except Exception as error:
            self.note(path, f"reading this {type(thing).__name__} raised {type(error).__name__}")
        return None


def _key_text(key: object) -> str | None:
    try:
        plain = _plain(key)
    except Exception:
        return None
    if isinstance(plain, dict | list | tuple):
        return None
    return plain if isinstance(plain, str) else encode(plain)


def _plain(thing: Any) -> Any:
    """Converts the object itself, but not what it contains."""
    for _ in range(_MAX_CONVERSIONS):
        if isinstance(thing, int) and not -_MAX_INTEGER < thing < _MAX_INTEGER:
            raise _NotJson("the number has more than 4,300 digits")
        if isinstance(thing, float):
            return thing if math.isfinite(thing) else None
        if thing is None or isinstance(thing, (int, str, dict, list, tuple)):
            return thing
        thing = _simpler(thing)
    raise _NotJson(f"{type(thing).__name__} is not JSON")


def _simpler(thing: Any) -> Any:
    if is_missing(thing):
        return None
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
        return _array_contents(thing)
    if isinstance(thing, Mapping):
        return dict(thing)
    raise _NotJson(f"{type(thing).__name__} is not JSON; use text, numbers, lists and dicts")


def _array_contents(array: Any) -> Any:
    """numpy's `tolist` gives an integer for a time that Python cannot hold, such as one in nanoseconds."""
    dtype = getattr(array, "dtype", None)
    if getattr(dtype, "names", None):  # records, whose fields may be times
        return list(array if array.ndim else array[()])
    if getattr(dtype, "kind", None) not in ("M", "m"):  # datetime64 and timedelta64
        return array.tolist()
    if array.ndim:
        return list(array)
    item = array.tolist()
    return str(array) if isinstance(item, int) else item
