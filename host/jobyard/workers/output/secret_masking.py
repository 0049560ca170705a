"""Hides secrets in what comes back from a worker."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_MIN_LINE = 8  # of a secret with several lines, such as a key: shorter lines give nothing away
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def _spellings(secret: str) -> set[str]:
    """The secret as written, and as a traceback, JSON or a URL would show it."""
    raw = secret.encode(errors="replace")
    spellings = {secret, secret.strip(), repr(secret)[1:-1], repr(f'{secret}"')[1:-2], repr(raw)[2:-1]}
    spellings |= {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    spellings |= {line.strip() for line in secret.splitlines() if len(line.strip()) >= _MIN_LINE}
    return spellings - {""} if secret.strip() else set()


class Masker:
    """Knows every secret that one worker was given, since a later run there can still print it."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._spellings: list[str] = []

    def learn(self, secrets: Iterable[str]) -> None:
        if new := set(secrets) - self._secrets:
            self._secrets |= new
            spellings = set(self._spellings).union(*map(_spellings, new))
            self._spellings = sorted(spellings, key=len, reverse=True)

    def mask(self, text: str) -> str:
        pattern = self._pattern(text)
        return pattern.sub(MASK, text) if pattern else text

    def mask_start(self, text: str) -> tuple[str, str]:
        """Splits unfinished text into a masked part, and a tail that may be the start of a secret."""
        cut = min((_unfinished(text, spelling) for spelling in self._spellings), default=len(text))
        if cut < len(text) and (pattern := self._pattern(text)):
            cut = next((m.end() for m in pattern.finditer(text) if m.start() < cut < m.end()), cut)
        return self.mask(text[:cut]), text[cut:]

    def text(self, text: str, limit: int) -> str:
        """Masks text, makes it safe for any database, and cuts it to `limit` characters."""
        if len(text) <= limit:
            return _UNSTORABLE.sub("\ufffd", self.mask(text)) if text else text
        shown, _ = self.mask_start(text[:limit])
        return _UNSTORABLE.sub("\ufffd", shown[: max(limit - 6, 0)]) + " [cut]"

    def data(self, value: Any) -> Any:
        """Applies `text` to each string in JSON data. A number that shows a secret becomes text."""
        if isinstance(value, str):
            return self.text(value, len(value))
        if isinstance(value, list):
            return [self.data(item) for item in value]
        if isinstance(value, dict):
            return {self.data(key): self.data(item) for key, item in value.items()}
        return MASK if type(value) in (int, float) and str(value) in self._secrets else value

    def may_change(self, json_text: str) -> bool:
        """Whether `data` may change this value, given as ASCII JSON."""
        return (
            "\\u0000" in json_text
            or "\\ud" in json_text
            or any(json.dumps(spelling)[1:-1] in json_text for spelling in self._spellings)
        )

    def _pattern(self, text: str) -> re.Pattern[str] | None:
        # A plain search is far quicker than a pattern, and nearly all text holds no secret.
        present = [spelling for spelling in self._spellings if spelling in text]
        return re.compile("|".join(map(re.escape, present))) if present else None


def _unfinished(text: str, spelling: str) -> int:
    """The index of a prefix of `spelling` that ends the text, or else the text's length."""
    start = text.find(spelling[0], max(len(text) - len(spelling) + 1, 0))
    while start >= 0 and not spelling.startswith(text[start:]):
        start = text.find(spelling[0], start + 1)
    return start if start >= 0 else len(text)
