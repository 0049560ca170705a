"""Reads and writes single values as people type them: in TOML, or in JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any

from jobyard.model.errors import Refused
from jobyard.model.toml_files import TomlFile


def read_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        table = TomlFile("this value", f"value = {text.strip()}").load()
    if len(table) > 1:
        raise Refused("more follows the value; put several in one [list]")
    return table["value"]


def read_table(text: str) -> dict[str, Any]:
    """Reads lines of `key = value`, or one table in braces."""
    table: dict[str, Any] = read_value(text) if text.lstrip()[:1] == "{" else TomlFile("this", text).load()
    return table


def write_value(value: Any) -> str:
    """One line of TOML, or of JSON for a value that TOML cannot hold, such as null."""
    text = _inline(value)
    try:
        read_value(text)
    except Refused:
        return json.dumps(value, ensure_ascii=False)
    return text


def write_table(table: Mapping[str, Any]) -> str:
    if (whole := write_value(dict(table))) != _inline(dict(table)):
        return whole
    return "\n".join(write_pair(key, value) for key, value in table.items())


def write_pair(key: str, value: Any) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _inline(key)} = {_inline(value)}"


def _inline(value: Any) -> str:
    """tomli_w cannot keep tables and lists on one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(write_pair(*item) for item in value.items()) + " }" if value else "{}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str) and value.isprintable() and "'" not in value and re.search(r'["\\]', value):
        return f"'{value}'"  # a literal string needs no escapes
    return "".join(
        c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(value, ensure_ascii=False)
    )
