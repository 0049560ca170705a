"""How a job stands after a run, as alerts hear of it."""

from typing import NamedTuple

from jobyard.model.records import Ticket
from jobyard.model.work import Ended


class Outcome(NamedTuple):
    """A last attempt: one that was not skipped or cancelled, and will not be retried or ignored."""

    run: Ticket
    ended: Ended
