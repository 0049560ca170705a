"""Which files have been transferred already."""

import hashlib
from collections.abc import Iterable

from jobyard_sdk import Context
from jobyard_transfer.storage import FileInfo

# The fingerprints of this many present and removed files fit the 1 MiB of `ctx.state`.
MAX_FILES = 45_000
_MAX_REMOVED = 5_000


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class TransferHistory:
    """Kept in `ctx.state`. A failed run stores no state, so a journal file covers it until one succeeds.

    The target's contents cannot be used instead, since users may move files out of it.
    """

    def __init__(self, ctx: Context, route: tuple[str, ...]) -> None:
        self._state = ctx.state
        self._route = route
        self._journal = ctx.data_dir / f".transferred-{digest(ctx.job)}"
        unstored = self._journal.read_text(encoding="ascii").split() if self._journal.exists() else []
        self._known = dict.fromkeys([*ctx.state.get("transferred", []), *unstored])

    def __contains__(self, info: FileInfo) -> bool:
        return self._fingerprint(info) in self._known

    def add(self, info: FileInfo) -> None:
        self._known[self._fingerprint(info)] = None
        with self._journal.open("a", encoding="ascii") as journal:
            journal.write(f"\n{self._fingerprint(info)}")

    def store(self, present: Iterable[FileInfo]) -> None:
        """Also keeps some removed files, so they are not sent again if the source was briefly empty."""
        current = {self._fingerprint(info) for info in present}
        removed = [key for key in self._known if key not in current]
        self._state["transferred"] = removed[-_MAX_REMOVED:] + [key for key in self._known if key in current]
        self._journal.unlink(missing_ok=True)

    def _fingerprint(self, info: FileInfo) -> str:
        return digest(self._route, info.name, info.size, info.mtime)
