"""Keeps a notifier's credentials out of errors, and hides them from viewers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from jobyard.alerts.routing.routes import Route
from jobyard.model.job_spec import Keys
from jobyard.model.secret_refs import secret_name

HIDDEN = "***"
# Any other key may hold a credential: an installed kind has keys that are not known here.
_PLAIN = {*Route.known_keys(), "smtp", "tls", "from", "to", "subject", "body", "address", "facility"}
_WEB_HOST = re.compile(r"\s*https?://(?:[^/?#]*@)?([^/?#]*)", re.IGNORECASE)
_MIN_TOKEN_LENGTH = 6


def without_credentials(keys: Keys) -> Keys:
    return {key: value if key in _PLAIN else _hidden(value) for key, value in keys.items()}


def _hidden(value: Any) -> Any:
    if secret_name(value):
        return value
    if isinstance(value, dict):
        return {key: _hidden(item) for key, item in value.items()}
    return [_hidden(item) for item in value] if isinstance(value, list) else HIDDEN


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and not secret_name(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def sensitive_words(options: Keys, secrets: Mapping[str, str]) -> list[str]:
    """Each value, and each part of one that could be a token. The longest come first."""
    words = {*secrets.values(), *_texts(options.get("password"))}
    for text in [*words, *_texts([value for key, value in options.items() if key not in _PLAIN])]:
        parts = {text, *re.split(r"[\s/:@?&=#,]+", text.split("://")[-1])}
        if web := _WEB_HOST.match(text):
            parts.discard(web[1].partition(":")[0])
        words.update(part for part in parts if len(part) >= _MIN_TOKEN_LENGTH)
    forms = {form for word in words for form in (word, unquote(word), quote(word), repr(word)[1:-1])}
    return sorted(filter(str.strip, forms), key=len, reverse=True)


def mask(text: str, words: list[str]) -> str:
    return re.sub("|".join(map(re.escape, words)), HIDDEN, text, flags=re.IGNORECASE) if words else text
