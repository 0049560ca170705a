"""Secrets are encrypted in the database, with a key that is kept outside it."""

import base64
import hashlib
import os
from collections.abc import Collection

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from jobyard.model.errors import Refused
from jobyard.store import Tx

_NONCE_SIZE = 12
WRONG_KEY = (
    "this host's secret key is not the one that the secrets were stored with; "
    "give it the right key in JOBYARD_SECRET_KEY or state/secret.key"
)


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


class Vault:
    def __init__(self, key: str) -> None:
        try:
            raw = base64.urlsafe_b64decode(key.strip() + "==")
        except ValueError:
            raw = b""
        if len(raw) != 32:
            raise Refused(
                "the secret key must be 32 bytes in URL-safe base64; copy it whole from state/secret.key"
            )
        self._cipher = AESGCM(raw)
        self.key_id = hashlib.sha256(b"jobyard key id" + raw).hexdigest()[:16]

    def encrypt(self, group: str, name: str, value: str) -> bytes:
        """The result decrypts only under this group and name, so it cannot be moved to another."""
        nonce = os.urandom(_NONCE_SIZE)
        return nonce + self._cipher.encrypt(nonce, value.encode(), f"{group}/{name}".encode())

    def decrypt(self, group: str, name: str, ciphertext: bytes) -> str:
        try:
            return self._cipher.decrypt(
                ciphertext[:_NONCE_SIZE], ciphertext[_NONCE_SIZE:], f"{group}/{name}".encode()
            ).decode()
        except InvalidTag:
            raise Refused(f'the secret "{name}" cannot be read: {WRONG_KEY}') from None

    def read_secrets(self, tx: Tx, group: str, names: Collection[str]) -> dict[str, str]:
        """The values of a group's secrets. Raises `Refused` for one that is missing or cannot be read."""
        if not names:
            return {}
        found = {secret.name: secret.ciphertext for secret in tx.accounts.secrets(group, names)}
        for name in sorted(set(names) - found.keys()):
            raise Refused(
                f'the secret "{name}" is not set in group {group}; '
                f"set it with: jobyard secret set {name} --group {group}"
            )
        return {name: self.decrypt(group, name, ciphertext) for name, ciphertext in found.items()}
