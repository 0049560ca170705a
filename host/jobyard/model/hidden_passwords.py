"""Shows passwords as a mask, and puts them back into settings that are sent with that mask."""

from collections.abc import Sequence
from typing import Any

from jobyard.model.errors import KeyPath, Refused
from jobyard.model.masking import MASK
from jobyard.model.password_schemas import Schema, map_passwords
from jobyard.model.secret_refs import has_encrypted, is_encrypted, map_encrypted


def hide(settings: dict[str, Any], schemas: Sequence[Schema | None] = ()) -> dict[str, Any]:
    """`schemas` find the passwords that are not encrypted."""
    masked: dict[str, Any] = _masked(
        map_passwords(settings, schemas, lambda _: MASK) if schemas else settings
    )
    return masked


def unhide(given: dict[str, Any], current: dict[str, Any], schema: Schema | None) -> dict[str, Any]:
    """Leaves out a setting that came back as it was shown, so that it keeps its source."""
    refuse_encrypted(given, ("settings",))
    settings = {}
    for name, value in given.items():
        shown = _masked(current[name]) if name in current else _default(schema, name)
        if value == shown and (has_encrypted(current[name]) if name in current else _has_mask(value)):
            continue
        settings[name] = _restored(value, current.get(name))
        marked = map_passwords({name: settings[name]}, [schema], lambda text: None if text == MASK else text)
        if marked[name] != settings[name]:
            raise Refused(
                f'settings.{name}: "{MASK}" keeps a stored password, but none matches here; type the password',
                path=("settings", name),
            )
    return settings


def refuse_encrypted(value: object, path: KeyPath = ()) -> None:
    """Otherwise someone with a copy of the database could have a job of theirs decrypt a password."""
    if has_encrypted(value):
        raise Refused("an encrypted password cannot be given; type the password itself", path=path)


def _masked(value: Any) -> Any:
    return map_encrypted(value, lambda _: MASK)


def _default(schema: Schema | None, name: str) -> Any:
    try:
        return (schema or {})["properties"][name]["default"]
    except (KeyError, TypeError):
        return None


def _has_mask(value: object) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == MASK or any(map(_has_mask, items))


def _restored(given: Any, stored: Any) -> Any:
    if is_encrypted(stored):
        return stored if given == MASK else given
    if isinstance(given, dict) and isinstance(stored, dict):
        return {key: _restored(item, stored.get(key)) for key, item in given.items()}
    if isinstance(given, list) and isinstance(stored, list) and has_encrypted(stored):
        return [_restored(item, old) for item, old in zip(given, _counterparts(given, stored), strict=True)]
    return given


def _counterparts(given: list[Any], stored: list[Any]) -> list[Any]:
    """The stored item for each given one. None if that is in doubt: a password must not go to another server."""
    shown = list(map(_masked, stored))
    found = []
    for index, item in enumerate(given):
        alike = [old for old, masked in zip(stored, shown, strict=True) if masked == item]
        if len(alike) == given.count(item):
            found.append(alike[given[:index].count(item)])
        elif len(given) == len(stored) and all(
            new == shown[n] or new not in shown for n, new in enumerate(given)
        ):
            found.append(stored[index])  # items were edited, but none has moved
        else:
            found.append(None)
    return found
