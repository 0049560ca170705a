"""KEY=VALUE, as people type it."""

import json
import math
import re
import tomllib
from collections.abc import Sequence
from datetime import date, time
from typing import Any

from jobyard.cli.client.api import Json
from jobyard.cli.options import WrongUsage

TEXT: Json = {"type": "string"}
TEXTS: Json = {"type": "array", "items": TEXT}

_SECRET = re.compile(r"""\{\s*["']?secret["']?\s*[=:]""", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d{1,300}(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_WORDS = {"true": True, "false": False, "null": None}
_KINDS = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def split_pairs(pairs: Sequence[str] | None) -> dict[str, str]:
    split: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not (equals and (key := key.strip())):
            raise WrongUsage(f"{pair[:100]!r} is not KEY=VALUE; write it like timeout=2h")
        if key in split:
            raise WrongUsage(f"{key} is given twice; give it once, and a list like [1, 2]")
        split[key] = text
    return split


def read_settings(pairs: dict[str, str], schema: Json | None, current: Json) -> Json:
    """A dotted name changes one entry of a table, and keeps its others."""
    schema, settings = schema or {}, dict[str, Any]()
    for name, text in pairs.items():
        is_whole_name = name in current or name in schema.get("properties", {})
        path = [name] if is_whole_name else name.split(".")
        field = schema
        for step in path:
            field = _field(field, step, schema)
        put(settings, path, read_value(name, text, field, schema), current)
    return settings


def put(table: Json, path: Sequence[str], value: object, current: Json) -> None:
    first, *rest = path
    if rest:
        before = table.get(first, current.get(first))
        table[first] = dict(before) if isinstance(before, dict) else {}
        put(table[first], rest, value, {})
    else:
        table[first] = value


def read_value(key: str, text: str, field: Json | None = None, root: Json | None = None) -> Any:
    """`field` is the JSON schema of what is wanted, if that is known, and `root` holds its definitions."""
    choices = _choices(field or {}, root or {})
    kinds = {kind for choice in choices if (kind := choice.get("type"))}
    plain = text.strip()
    if _SECRET.match(plain):
        return _structure(key, plain)
    if "string" in kinds:
        return _text_unless_wanted(key, text, kinds)
    if plain.startswith(("[", "{", '"', "'")):
        return _structure(key, plain)
    if "array" in kinds and plain.lower() != "null":
        item = next(choice for choice in choices if choice.get("type") == "array").get("items")
        return [read_value(key, part.strip(), item, root) for part in plain.split(",") if part.strip()]
    return _scalar(text, wants_number=bool(kinds & {"integer", "number"}))


def _text_unless_wanted(key: str, text: str, kinds: set[str]) -> Any:
    try:
        value = _structure(key, text) if text.lstrip().startswith(("[", "{")) else _scalar(text)
    except WrongUsage:
        return text
    kind = _KINDS.get(type(value))
    return value if kind in kinds or (kind == "integer" and "number" in kinds) else text


def _scalar(text: str, *, wants_number: bool = False) -> Any:
    """Unless a number is wanted, only what reads back the same is one: 01234 and 1.10 stay text."""
    plain = text.strip().lower()
    if plain in _WORDS:
        return _WORDS[plain]
    if _NUMBER.fullmatch(plain):
        number = int(plain) if plain.lstrip("+-").isdigit() else float(plain)
        if math.isfinite(number) and (wants_number or str(number) == plain):
            return number
    return text


def _structure(key: str, text: str) -> Any:
    for parse in (_toml_value, json.loads):
        try:
            return json.loads(json.dumps(parse(text), default=_iso, allow_nan=False))
        except (ValueError, RecursionError):
            continue
    raise WrongUsage(
        f"the value of {key} is neither TOML nor JSON. Put text in quotes that the shell leaves in place, like "
        f"""{key}='{{ secret = "name" }}', {key}='["a", "b"]' or {key}='"[any text]"'"""
    )


def _toml_value(text: str) -> Any:
    return tomllib.loads(f"value = {text}")["value"]


def _iso(moment: date | time) -> str:
    return moment.isoformat()


def _choices(field: Json, root: Json) -> list[Json]:
    if reference := field.get("$ref"):
        field = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
    if alternatives := field.get("anyOf") or field.get("oneOf") or field.get("allOf"):
        return [choice for each in alternatives for choice in _choices(each, root)]
    kinds = field.get("type") or [_KINDS.get(type(value), "string") for value in field.get("enum", ())]
    return [field | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def _field(table: Json, name: str, root: Json) -> Json:
    for choice in _choices(table, root):
        if isinstance(
            found := choice.get("properties", {}).get(name, choice.get("additionalProperties")), dict
        ):
            return found
    return {}


def written(value: object) -> str:
    """As it would stand in TOML."""
    if isinstance(value, dict):
        keys = [key if re.fullmatch(r"[\w-]+", key, re.ASCII) else written(key) for key in value]
        pairs = ", ".join(f"{key} = {written(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return json.dumps(value, ensure_ascii=False)
