"""Finds the settings that a JSON schema types as passwords.

A schema comes from uploaded code, so any part of it may be malformed or refer to itself.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jobyard.model.masking import MASK
from jobyard.model.secret_refs import is_encrypted, is_reference

Schema = dict[str, Any]


class _Node(NamedTuple):
    keywords: Any
    root: Schema


def is_password(keywords: Schema) -> bool:
    return keywords.get("format") == "password" or keywords.get("writeOnly") is True


def has_passwords(schema: Any) -> bool:
    return any(map(is_password, _subschemas(schema)))


def map_passwords(
    settings: dict[str, Any], schemas: Sequence[Schema | None], change: Callable[[Any], Any]
) -> dict[str, Any]:
    """Applies `change` to each password that is in clear text. In a union, any member may make it one."""
    nodes = _expand(_Node(schema, schema) for schema in schemas if schema)
    return {name: _map(value, _children(nodes, name), change) for name, value in settings.items()}


def hide_defaults(schema: Schema) -> Schema:
    """Replaces the passwords among a schema's defaults and examples."""

    def hide(value: Any, keywords: Schema) -> Any:
        return _map(value, [_Node(keywords, schema)], lambda _: MASK)

    def copy(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(copy, part))
        if not isinstance(part, dict):
            return part
        copied = {key: copy(item) for key, item in part.items()}
        if "default" in part:
            copied["default"] = hide(copied["default"], part)
        if isinstance(part.get("examples"), list):
            copied["examples"] = [hide(example, part) for example in part["examples"]]
        return copied

    hidden: Schema = copy(schema) if has_passwords(schema) else schema
    return hidden


def _map(value: Any, given: Iterable[_Node], change: Callable[[Any], Any]) -> Any:
    nodes = _expand(given)
    if not nodes or value in (None, "") or isinstance(value, bool):
        return value
    if is_reference(value) or is_encrypted(value):
        return value
    passwords = [node for node in nodes if is_password(node.keywords)]
    if not isinstance(value, dict | list):
        return change(value) if passwords else value
    # If a whole table or list is a password, so is each value in it.
    inherited = [_Node({"writeOnly": True}, {})] * any(n.keywords.get("type") != "string" for n in passwords)
    if isinstance(value, list):
        return [_map(item, [*inherited, *_children(nodes, n)], change) for n, item in enumerate(value)]
    return {key: _map(item, [*inherited, *_children(nodes, key)], change) for key, item in value.items()}


def _expand(nodes: Iterable[_Node]) -> list[_Node]:
    """Adds what each refers to, and the members of unions."""
    found: dict[int, _Node] = {}
    pending = list(nodes)
    while pending:
        keywords, root = node = pending.pop()
        if isinstance(keywords, dict) and id(keywords) not in found:
            found[id(keywords)] = node
            members = [member for key in ("anyOf", "oneOf", "allOf") for member in _list(keywords.get(key))]
            pending += [_Node(member, root) for member in [*members, _follow(keywords.get("$ref"), root)]]
    return list(found.values())


def _follow(reference: object, root: Schema) -> Any:
    if not isinstance(reference, str):
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        target = _table(target).get(step)
    return target


def _children(nodes: Iterable[_Node], key: str | int) -> Iterator[_Node]:
    for keywords, root in nodes:
        if isinstance(key, int):
            fixed = _list(keywords.get("prefixItems") or keywords.get("items"))
            children = fixed[key : key + 1] or [keywords.get("items")]
        elif key in _table(keywords.get("properties")):
            children = [keywords["properties"][key]]
        else:  # every pattern counts, as matching one could take for ever
            patterns = _table(keywords.get("patternProperties"))
            children = [keywords.get("additionalProperties"), *patterns.values()]
        yield from (_Node(child, root) for child in children)


def _subschemas(part: Any) -> Iterator[Schema]:
    if isinstance(part, dict):
        yield part
    for item in part.values() if isinstance(part, dict) else _list(part):
        yield from _subschemas(item)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
