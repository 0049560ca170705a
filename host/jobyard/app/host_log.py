"""The host's own log."""

import json
import logging
import os
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime

from jobyard.model.config import LOG_AREAS

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


def _area(record: logging.LogRecord) -> str:
    return record.name.removeprefix("jobyard.").partition(".")[0]


class _TextFormatter(logging.Formatter):
    def __init__(self, *, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        # A job's text must not control the terminal or look like a line of the host's.
        text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], super().format(record))
        if self._journal:  # which adds the time itself, and reads the priority of each line
            priority = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 2)}>"
            return f"{priority}{_area(record)}: " + text.replace("\n", f"\n{priority}    ")
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S%z")
        return f"{when} {record.levelname:<7} {_area(record)}: " + text.replace("\n", "\n    ")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat()
        level = record.levelname.lower()
        return json.dumps(
            {"time": when, "level": level, "area": _area(record), "message": super().format(record)}
        )


def start_logging(*, as_json: bool) -> None:
    stream = os.fstat(sys.stderr.fileno())
    journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter(journal=journal))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def set_levels(levels: Mapping[str, str]) -> None:
    for area in LOG_AREAS:
        logging.getLogger(f"jobyard.{area}").setLevel(levels.get(area, "info").upper())
