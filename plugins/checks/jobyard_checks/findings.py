"""What the checks share: strict settings, thresholds, and one result out of several findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from jobyard_sdk import Result
from jobyard_sdk.units import Duration


class CheckSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


@dataclass
class Finding:
    message: str
    code: int
    critical: bool = True


class Trouble(Exception):
    """The check could not look at what it is to check."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.result = Result.critical(message, code=code)


def require_order(warning: Duration | None, critical: Duration | None) -> None:
    if warning and critical and warning.seconds > critical.seconds:
        raise ValueError(f"warning ({warning}) is longer than critical ({critical}); swap them")


def too_long(
    seconds: float, warning: Duration | None, critical: Duration | None, message: str, code: int
) -> list[Finding]:
    for limit, is_critical in [(critical, True), (warning, False)]:
        if limit and seconds > limit.seconds:
            return [Finding(f"{message} (limit {limit})", code, is_critical)]
    return []


def conclude(
    findings: Sequence[Finding], all_well: str, *, metrics: Mapping[str, float], value: Any = None
) -> Result:
    """The worst finding sets the status and code. Ties go to the lowest code, so that it stays put."""
    if not findings:
        return Result.ok(all_well, value=value, metrics=dict(metrics))
    ranked = sorted(findings, key=lambda finding: (not finding.critical, finding.code))
    messages = [finding.message for finding in ranked]
    more = len(messages) - 3
    return (Result.critical if ranked[0].critical else Result.warning)(
        "; ".join(messages[:3]) + (f"; and {more} more" if more > 0 else ""),
        detail="\n".join(messages) if more > 0 else "",
        code=ranked[0].code,
        value=value,
        metrics=dict(metrics),
    )
