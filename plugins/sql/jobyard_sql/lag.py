"""What the checks of replication and log shipping share: measuring lag, and summing up."""

from typing import Any

from pydantic import Field

from jobyard_sdk import Result
from jobyard_sdk.units import Duration
from jobyard_sql.database import Code, DatabaseSettings

_MOST_SIGHTINGS = 200


class LagSettings(DatabaseSettings):
    warning: Duration = Field(Duration("1m"), description="Warn when the lag is longer")
    critical: Duration = Field(Duration("5m"), description="Fail when the lag is longer")

    def model_post_init(self, _: object) -> None:
        if self.kind not in ("postgresql", "mssql"):
            raise ValueError("this check is for postgresql:// and mssql://")
        if self.warning.seconds > self.critical.seconds and "warning" in self.model_fields_set:
            raise ValueError(
                f"warning ({self.warning}) is longer than critical ({self.critical}); raise critical"
            )


class Report:
    def __init__(self, settings: LagSettings) -> None:
        self._settings = settings
        self._findings: list[tuple[int, Code, str]] = []
        self.metrics: dict[str, float] = {}

    def fail(self, message: str, code: Code) -> None:
        self._findings.append((2, code, message))

    def lag(self, what: str, seconds: float, code: Code, metric: str) -> None:
        """`metric` is the longest of the lags that are reported under its name."""
        self.metrics[metric] = max(self.metrics.get(metric, 0), round(seconds, 3))
        rank = (
            2 if seconds > self._settings.critical.seconds else int(seconds > self._settings.warning.seconds)
        )
        state = f"{Duration.about(seconds)} behind" if seconds > 0 else "up to date"
        self._findings.append((rank, code, f"{what} is {state}"))

    def result(self) -> Result:
        findings = sorted(self._findings, key=lambda finding: (-finding[0], finding[1]))
        rank, code, _ = findings[0]
        message = "; ".join([message for other, _, message in findings if other or not rank][:5])
        make = [Result.ok, Result.warning, Result.critical][rank]
        return make(message, code=code if rank else None, metrics=self.metrics)


def time_behind(state: dict[str, Any], *, offered: int, offered_at: float, applied: int, now: float) -> float:
    """How long the oldest log position that a standby has not applied has been on offer.

    A server tells only when its latest position appeared, so `state` keeps the earlier ones. The age of
    the last transaction applied is no measure: it grows while the primary is idle.
    """
    pending = [(position, at) for position, at in state.get("pending", []) if applied < position < offered]
    if offered > applied:
        earlier = [at for position, at in state.get("pending", []) if position == offered]
        pending.append((offered, min([offered_at, *earlier])))
    state["pending"] = [list(pair) for pair in (pending if len(pending) <= _MOST_SIGHTINGS else pending[::2])]
    return max(now - float(pending[0][1]), 0) if pending else 0
