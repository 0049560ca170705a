"""The convention of Nagios plugins: the exit code is the status, and numbers follow a bar."""

import re

from jobyard_sdk import Result

_READING = re.compile(
    r"(?:^|\s)(?:'((?:[^']|'')+)'|([^\s=']+))=(-?[0-9]{0,30}[.,]?[0-9]{1,30}(?:e-?[0-9]{1,2})?)"
)


def interpret(exit_code: int, output: str) -> Result:
    first_line, _, rest = output.strip().partition("\n")
    message, _, readings = first_line.partition("|")
    detail, _, more_readings = rest.partition("|")
    metrics = {
        quoted.replace("''", "'") or plain: float(number.replace(",", "."))
        for quoted, plain, number in _READING.findall(f"{readings} {more_readings}")
    }
    make = {0: Result.ok, 1: Result.warning}.get(exit_code, Result.critical)
    message = message.strip() or f"exit code {exit_code}"
    return make(message, detail=detail.strip(), code=exit_code or None, metrics=metrics)
