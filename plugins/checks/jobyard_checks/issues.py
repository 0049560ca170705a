"""What the checks share: strict settings, thresholds, and combining issues into a result."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from jobyard_sdk import Result
from jobyard_sdk.units import Duration


class CheckSettings(BaseModel, extra="forbid", hide_input_in_errors=True):
    pass


@dataclass
class Issue:
    message: str
    code: int
    critical: bool = True


class CheckError(Exception):
    """The check could not take its measurement."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.result = Result.critical(message, code=code)


def require_order(warning: Duration | None, critical: Duration | None) -> None:
    if warning and critical and warning.seconds > critical.seconds:
        raise ValueError(f"warning ({warning}) is longer than critical ({critical}); swap them")


def too_long(
    seconds: float, warning: Duration | None, critical: Duration | None, message: str, code: int
) -> list[Issue]:
    for limit, is_critical in [(critical, True), (warning, False)]:
        if limit and seconds > limit.seconds:
            return [Issue(f"{message} (limit {limit})", code, is_critical)]
    return []


def to_result(
    issues: list[Issue], ok_message: str, *, metrics: dict[str, float], value: Any = None
) -> Result:
    """The worst issue sets the status and code. The lowest code wins a tie, so the code is stable."""
    if not issues:
        return Result.ok(ok_message, value=value, metrics=metrics)
    ranked = sorted(issues, key=lambda issue: (not issue.critical, issue.code))
    messages = [issue.message for issue in ranked]
    more = len(messages) - 3
    return (Result.critical if ranked[0].critical else Result.warning)(
        "; ".join(messages[:3]) + (f"; and {more} more" if more > 0 else ""),
        detail="\n".join(messages) if more > 0 else "",
        code=ranked[0].code,
        value=value,
        metrics=metrics,
    )
