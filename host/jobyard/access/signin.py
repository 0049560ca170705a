"""Passwords and tokens. Only their hashes are stored."""

import hashlib
import secrets
import threading
import time
from collections import OrderedDict
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from jobyard.access.caller import Caller
from jobyard.model.errors import Refused, Throttled, Unauthenticated
from jobyard.model.instants import Micros
from jobyard.model.people import Role, Token, TokenKind, User
from jobyard.store import Tx

SHORTEST_PASSWORD = 8
_FREE_ATTEMPTS = 5
_LONGEST_WAIT = 300
_REMEMBERED = 10_000

_hasher = PasswordHasher()
# A hash takes 64 MiB and a core, which a crowd at the sign-in page must not take from the jobs.
_hashing = threading.Lock()


def hash_password(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise Refused(
            f"the password is too short; use at least {SHORTEST_PASSWORD} characters", path=("password",)
        )
    with _hashing:
        return _hasher.hash(_as_bytes(password))


def password_matches(user: User | None, password: str) -> bool:
    """Takes as long for a name that does not exist."""
    with _hashing:
        try:
            _hasher.verify((user and user.password_hash) or _decoy(), _as_bytes(password))
        except VerificationError:
            return False
    return True


@cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_bytes())


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def digest_of(token: str) -> str:
    return hashlib.sha256(_as_bytes(token)).hexdigest()


def issue_token(
    tx: Tx, kind: TokenKind, user: str, name: str, expires_at: Micros | None = None
) -> tuple[Token, str]:
    """The stored record, and the token itself, which is never seen again."""
    value = "jy_" + secrets.token_urlsafe(32)
    token = Token(secrets.token_hex(6), digest_of(value), kind, user, name, tx.now, expires_at)
    tx.people.put_token(token)
    return token, value


def authenticate(tx: Tx, value: str, kind: TokenKind) -> Caller:
    """Nothing is cached, so that revoking takes effect at once on every host."""
    token = tx.people.token(digest_of(value))
    user = token and token.kind == kind and tx.people.user(token.user)
    if not token or not user:
        raise Unauthenticated("this token is wrong or has been revoked; ask an admin for a new one")
    if token.expires_at is not None and token.expires_at <= tx.now:
        raise Unauthenticated("this token has expired; ask an admin for a new one")
    return Caller(user.name, user.admin, {group: Role(role) for group, role in user.roles.items()}, token.id)


class Throttle:
    """After a few wrong passwords for a name, each further try has to wait twice as long as the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def attempt(self, name: str, now: float | None = None) -> None:
        """Counts as wrong until `succeeded`, so that tries made side by side gain nothing."""
        now = time.monotonic() if now is None else now
        with self._lock:
            count, last = self._tries.get(name, (0, now))
            wait = last + min(2 ** min(count - _FREE_ATTEMPTS, 20), _LONGEST_WAIT) - now
            if count >= _FREE_ATTEMPTS and wait > 0:
                raise Throttled(f"too many wrong passwords; try again in {wait + 0.5:.0f}s")
            self._tries[name] = count + 1, now
            self._tries.move_to_end(name)
            if len(self._tries) > _REMEMBERED:
                self._tries.popitem(last=False)

    def succeeded(self, name: str) -> None:
        with self._lock:
            self._tries.pop(name, None)
