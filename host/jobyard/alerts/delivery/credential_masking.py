"""Keeps a notifier's credentials out of errors, and hides them from viewers."""

from collections.abc import Iterator, Mapping
from typing import Any

from jobyard.alerts.routing.routes import Route
from jobyard.model.job_spec import Keys
from jobyard.model.masking import MASK, SecretMasker
from jobyard.model.secret_refs import secret_name

# Any other key may hold a credential: an installed kind has keys that are not known here.
_PLAIN = {*Route.known_keys(), "smtp", "tls", "from", "to", "subject", "body", "address", "facility"}
_MIN_TOKEN_LENGTH = 6


def without_credentials(keys: Keys) -> Keys:
    return {key: value if key in _PLAIN else _hidden(value) for key, value in keys.items()}


def _hidden(value: Any) -> Any:
    if secret_name(value):
        return value
    if isinstance(value, dict):
        return {key: _hidden(item) for key, item in value.items()}
    return [_hidden(item) for item in value] if isinstance(value, list) else MASK


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and not secret_name(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def mask_error(text: str, options: Keys, secrets: Mapping[str, str]) -> str:
    inline = _texts([value for key, value in options.items() if key not in _PLAIN])
    values = {*secrets.values(), *_texts(options.get("password"))}
    values.update(value for value in inline if len(value) >= _MIN_TOKEN_LENGTH)
    masker = SecretMasker()
    # A library may change the case of what it takes for a host's name, and a server that of anything.
    masker.learn(cased for value in values for cased in (value, value.lower(), value.upper()))
    return masker.mask(text)
