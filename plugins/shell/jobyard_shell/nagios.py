"""Nagios plugin output: the exit code is the status, and metrics follow a "|"."""

import re

from jobyard_sdk import Result

_PERFDATA = re.compile(
    r"(?:^|\s)(?:'((?:[^']|'')+)'|([^\s=']+))=(-?[0-9]{0,30}[.,]?[0-9]{1,30}(?:e-?[0-9]{1,2})?)"
)


def interpret(exit_code: int, output: str) -> Result:
    first_line, _, rest = output.strip().partition("\n")
    message, _, perfdata = first_line.partition("|")
    detail, _, more_perfdata = rest.partition("|")
    metrics = {
        quoted.replace("''", "'") or plain: float(number.replace(",", "."))
        for quoted, plain, number in _PERFDATA.findall(f"{perfdata} {more_perfdata}")
    }
    make = {0: Result.ok, 1: Result.warning}.get(exit_code, Result.critical)
    message = message.strip() or f"exit code {exit_code}"
    return make(message, detail=detail.strip(), code=exit_code or None, metrics=metrics)
