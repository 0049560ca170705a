"""Which files have been transferred already."""

import hashlib
from collections.abc import Iterable

from jobyard_sdk import Context
from jobyard_transfer.folder import Entry

# The marks of this many files, and of those that are gone, fit the 1 MiB of `ctx.state`.
MOST_FILES = 45_000
_MOST_GONE = 5_000


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Ledger:
    """Kept in `ctx.state`. A run that fails stores no state, so until one succeeds there is a journal too.

    The target folder is no guide: whoever reads the files may move them away.
    """

    def __init__(self, ctx: Context, route: tuple[str, ...]) -> None:
        self._state = ctx.state
        self._route = route
        self._journal = ctx.data_dir / f".transferred-{digest(ctx.job)}"
        unstored = self._journal.read_text(encoding="ascii").split() if self._journal.exists() else []
        self._marks = dict.fromkeys([*ctx.state.get("transferred", []), *unstored])

    def __contains__(self, entry: Entry) -> bool:
        return self._mark(entry) in self._marks

    def add(self, entry: Entry) -> None:
        self._marks[self._mark(entry)] = None
        with self._journal.open("a", encoding="ascii") as journal:
            journal.write(f"\n{self._mark(entry)}")

    def store(self, present: Iterable[Entry]) -> None:
        """Remembers some files that are gone too: a source that is empty for a while repeats nothing."""
        current = {self._mark(entry) for entry in present}
        gone = [mark for mark in self._marks if mark not in current]
        self._state["transferred"] = gone[-_MOST_GONE:] + [mark for mark in self._marks if mark in current]
        self._journal.unlink(missing_ok=True)

    def _mark(self, entry: Entry) -> str:
        return digest(self._route, entry.name, entry.size, entry.changed)
