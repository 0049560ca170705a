"""Makes what comes back from a worker safe to show and to store."""

import re
from typing import Any

from jobyard.model.masking import SecretMasker

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Masker(SecretMasker):
    """Knows every secret that one worker was given, since a later run there can still print it."""

    def text(self, text: str, limit: int) -> str:
        """Masks text, makes it safe for any database, and cuts it to `limit` characters."""
        if len(text) <= limit:
            return _UNSTORABLE.sub("\ufffd", self.mask(text)) if text else text
        shown, _ = self.mask_start(text[:limit])
        return _UNSTORABLE.sub("\ufffd", shown[: max(limit - 6, 0)]) + " [cut]"

    def data(self, value: Any) -> Any:
        """Masks JSON data, and makes each of its strings safe for any database."""
        return _storable(self.mask_data(value))


def _storable(value: Any) -> Any:
    if isinstance(value, list):
        return [_storable(item) for item in value]
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value
