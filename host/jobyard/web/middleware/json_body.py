"""Refuses JSON that parses but could not be stored or sent back."""

import json
import math
import re
from typing import Any

from jobyard.model.errors import KeyPath, Refused

MAX_DEPTH = 64
NOT_AN_OBJECT = 'the body must be a JSON object, like {"key": "value"}'

_TOO_DEEP = f"the body is nested more than {MAX_DEPTH} deep; flatten it"
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_json(data: bytes) -> None:
    try:
        body = json.loads(data, object_pairs_hook=_unique_keys)
    except RecursionError:
        raise Refused(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise Refused(
            f"{NOT_AN_OBJECT}; at line {error.lineno}, column {error.colno} it is not JSON"
        ) from None
    except UnicodeError:
        raise Refused("the body is not valid UTF-8; send it in that encoding") from None
    except ValueError:
        raise Refused("a number has too many digits; send it as text") from None
    _check(body, ())


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise Refused(f"{key[:100]!r} is there twice; keep one")
        table[key] = value
    return table


def _check(value: object, path: KeyPath) -> None:
    if len(path) > MAX_DEPTH:
        raise Refused(_TOO_DEEP, path=path[:2])
    if isinstance(value, dict):
        for key, item in value.items():
            _check(key, path)
            _check(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, (*path, index))
    elif isinstance(value, str) and _SURROGATE.search(value):
        raise Refused(r"a text holds half of a character (\ud800 to \udfff); send whole ones", path=path)
    elif isinstance(value, float) and not math.isfinite(value):
        raise Refused("a number is not finite; send a finite one, or text", path=path)
