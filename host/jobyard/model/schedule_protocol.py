"""What a kind of schedule provides."""

from datetime import datetime
from typing import Protocol


class Schedule(Protocol):
    def next_after(self, after: datetime, anchor: datetime) -> datetime | None:
        """The first fire time later than `after`, in UTC, or None when there are no more.

        `anchor` is when the job began to follow this schedule; plain intervals count from it.
        """

    def describe(self) -> str:
        """The schedule in words."""
