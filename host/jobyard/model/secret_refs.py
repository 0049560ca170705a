"""`{ secret = "name" }`, which may replace any value in settings, an environment or a notifier."""

from collections.abc import Iterator, Mapping
from typing import Any

from jobyard.model.errors import KeyPath
from jobyard.model.names import normalise_name


def secret_name(value: object) -> str | None:
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("secret"), str):
        return normalise_name(value["secret"])
    return None


def find_references(value: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Yields the path of each reference, and the secret's name."""
    if name := secret_name(value):
        yield path, name
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from find_references(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from find_references(item, (*path, index))


def fill_references(value: Any, secrets: Mapping[str, str]) -> Any:
    if name := secret_name(value):
        return secrets[name]
    if isinstance(value, dict):
        return {key: fill_references(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [fill_references(item, secrets) for item in value]
    return value
