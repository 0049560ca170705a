"""Limits the depth of stored JSON, since much deeper values could not be displayed."""

import json
from typing import Any

MAX_DEPTH = 100


def is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    level: list[Any] = [json.loads(text)]
    for _ in range(MAX_DEPTH + 1):
        nests = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [item for nest in nests for item in nest]
    return bool(level)
