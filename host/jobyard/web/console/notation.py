"""Values as people type them into a field: TOML, as in a manifest, or JSON."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from jobyard.model.errors import Refused
from jobyard.model.toml_files import TomlFile


def write_value(value: Any) -> str:
    """On one line. TOML has no null, so what holds one is written as JSON."""
    text = _toml(value)
    try:
        tomllib.loads(f"value = {text}")
    except (ValueError, RecursionError):
        return json.dumps(value, ensure_ascii=False)
    return text


def write_table(table: Mapping[str, Any]) -> str:
    if (whole := write_value(dict(table))) != _toml(dict(table)):
        return whole
    return "\n".join(_pair(key, value) for key, value in table.items())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pair(*item) for item in value.items()) + " }" if value else "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def read_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        table = TomlFile("this value", f"value = {text.strip()}").load()
    if len(table) > 1:
        raise Refused("more follows the value; put several in one [list]")
    return table["value"]


def read_table(text: str) -> dict[str, Any]:
    """Lines of `key = value`, or one table in braces."""
    table: dict[str, Any] = read_value(text) if text.lstrip()[:1] == "{" else TomlFile("this", text).load()
    return table
