import contextlib
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Metrics = Mapping[str, float]


@dataclass(frozen=True, slots=True)
class Result:
    """How a run went. `code` tells one kind of problem from another: a change of it is a new alert."""

    status: Literal["ok", "warning", "critical", "exception"]
    message: str = ""
    detail: str = ""
    code: int | None = None
    value: Any = None
    metrics: Metrics | None = None

    @classmethod
    def ok(
        cls,
        message: str = "",
        *,
        detail: str = "",
        code: int | None = None,
        value: Any = None,
        metrics: Metrics | None = None,
    ) -> Self:
        return cls("ok", message, detail, code, value, metrics)

    @classmethod
    def warning(
        cls,
        message: str = "",
        *,
        detail: str = "",
        code: int | None = None,
        value: Any = None,
        metrics: Metrics | None = None,
    ) -> Self:
        return cls("warning", message, detail, code, value, metrics)

    @classmethod
    def critical(
        cls,
        message: str = "",
        *,
        detail: str = "",
        code: int | None = None,
        value: Any = None,
        metrics: Metrics | None = None,
    ) -> Self:
        return cls("critical", message, detail, code, value, metrics)

    def __post_init__(self) -> None:
        # Checked here, so that the traceback points at the line that made the result.
        if self.status not in ("ok", "warning", "critical", "exception"):
            raise ValueError("make a result with Result.ok, Result.warning or Result.critical")
        if type(self.message) is not str:
            object.__setattr__(self, "message", "" if self.message is None else str(self.message))
        if self.code is not None:
            object.__setattr__(self, "code", _whole_number(self.code))
        # A bad detail or metric must not fail finished work. It is reported when the result is stored.
        if type(self.detail) is not str:
            with contextlib.suppress(Exception):
                object.__setattr__(self, "detail", "" if self.detail is None else str(self.detail))
        if self.metrics is not None:
            with contextlib.suppress(Exception):
                object.__setattr__(self, "metrics", {str(name): n for name, n in self.metrics.items()})


def _whole_number(code: int) -> int:
    try:
        number = int(operator.index(code))
    except TypeError:
        raise TypeError(f"code must be an integer, not {type(code).__name__}; put text in message") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError("code must fit in 64 bits")
    return number
