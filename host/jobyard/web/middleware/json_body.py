"""JSON that parses, but that could not be stored or sent back, is refused before any route sees it."""

import json
import math
import re
from typing import Any

from jobyard.model.errors import KeyPath, Refused

DEEPEST = 64
NOT_AN_OBJECT = 'the body must be a JSON object, like {"key": "value"}'

_TOO_DEEP = f"the body is nested more than {DEEPEST} deep; flatten it"
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def check_json(data: bytes) -> None:
    try:
        body = json.loads(data, object_pairs_hook=_without_repeats)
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise Refused(f"{key[:100]!r} is there twice; keep one")
        table[key] = value
    return table


def _check(value: object, path: KeyPath) -> None:
    if len(path) > DEEPEST:
        raise Refused(_TOO_DEEP, path=path[:2])
    if isinstance(value, dict):
        for key, item in value.items():
            _check(key, path)
            _check(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, (*path, index))
    elif isinstance(value, str) and _HALF_A_CHARACTER.search(value):
        raise Refused(r"a text holds half of a character (\ud800 to \udfff); send whole ones", path=path)
    elif isinstance(value, float) and not math.isfinite(value):
        raise Refused("a number is not finite; send a finite one, or text", path=path)
