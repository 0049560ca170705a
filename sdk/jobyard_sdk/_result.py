import math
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
        for name in ("message", "detail"):
            if type(text := getattr(self, name)) is not str:
                object.__setattr__(self, name, "" if text is None else str(text))
        if self.code is not None:
            object.__setattr__(self, "code", _whole_number(self.code))
        if self.metrics is not None:
            numbers = {str(name): _finite(name, number) for name, number in self.metrics.items()}
            object.__setattr__(self, "metrics", numbers)


def _whole_number(code: int) -> int:
    try:
        number = int(operator.index(code))
    except TypeError:
        raise TypeError(f"code must be an integer, not {type(code).__name__}; put text in message") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError("code must fit in 64 bits")
    return number


def _finite(name: str, number: float) -> float:
    if not hasattr(number, "__float__"):
        raise TypeError(f"metric {name!r} must be a number, not {type(number).__name__}")
    if not math.isfinite(number):
        raise ValueError(f"metric {name!r} is {number}; give a finite number or leave it out")
    return number if type(number) is int else float(number)
