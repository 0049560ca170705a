"""Types for a job's `Settings` that hold a duration or a size, written with its unit as in a manifest."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

__all__ = ["Duration", "Quantity", "Size"]

_TERM = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([a-z%]+)\s*")


class Quantity(str):
    """The text as it was written, with its value in `amount`."""

    units: ClassVar[Mapping[str, float]]
    examples: ClassVar[str]
    amount: float

    def __new__(cls, written: object) -> Self:
        text = str(written).strip()
        if re.fullmatch(r"[0-9.]{1,20}", text):
            raise ValueError(f"{text} has no unit; write {cls.examples.format(text)}")
        terms = _TERM.findall(text.lower()) if len(text) <= 100 else []
        if not terms or _TERM.sub("", text.lower()) or any(unit not in cls.units for _, unit in terms):
            raise ValueError(f"cannot read {text[:100]!r}; write it like {cls.examples.format(30)}")
        self = super().__new__(cls, text)
        self.amount = sum(float(count) * cls.units[unit] for count, unit in terms)
        return self

    # pydantic's schemas are plain dictionaries, so these two hooks need no import of it.
    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "function-plain", "function": {"type": "no-info", "function": cls}}

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "examples": re.findall(r'"(.+?)"', cls.examples.format(30))}


class Duration(Quantity):
    """`Duration("1h30m").seconds` is 5400."""

    examples = '"{0}s", "{0}m" or "{0}h"'
    units: ClassVar[Mapping[str, float]] = {
        **dict.fromkeys(["w", "week", "weeks"], 604_800),
        **dict.fromkeys(["d", "day", "days"], 86_400),
        **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
        **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
        **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
        "ms": 0.001,
    }

    @property
    def seconds(self) -> float:
        return self.amount

    @classmethod
    def exactly(cls, seconds: float) -> Self:
        """To the millisecond: "1h30m", "2s500ms"."""
        rest, text = round(max(seconds, 0) * 1000), ""
        for unit in ["d", "h", "m", "s", "ms"]:
            count, rest = divmod(rest, round(cls.units[unit] * 1000))
            if count:
                text += f"{count}{unit}"
        return cls(text or "0s")

    @classmethod
    def about(cls, seconds: float) -> Self:
        """A measured time, rounded for a message: "250ms", "4.2s", "3h20m"."""
        if seconds < 1:
            return cls(f"{max(seconds, 0) * 1000:.0f}ms")
        if seconds < 60:
            return cls(f"{round(seconds, 1):g}s")
        step = 3600 if seconds >= 86_400 else 60 if seconds >= 3600 else 1
        return cls.exactly(seconds // step * step)


class Size(Quantity):
    """`Size("2KiB").bytes` is 2048."""

    examples = '"{0}MiB" or "{0}GiB"'
    units: ClassVar[Mapping[str, float]] = {
        "b": 1,
        "kb": 10**3,
        "mb": 10**6,
        "gb": 10**9,
        "tb": 10**12,
        "kib": 2**10,
        "mib": 2**20,
        "gib": 2**30,
        "tib": 2**40,
    }

    @property
    def bytes(self) -> int:
        return int(self.amount)

    @classmethod
    def about(cls, size: float) -> Self:
        """A measured size, rounded for a message: "1.5GiB"."""
        unit = next((unit for unit in ["TiB", "GiB", "MiB", "KiB"] if size >= cls.units[unit.lower()]), "B")
        return cls(f"{size / cls.units[unit.lower()]:.1f}".removesuffix(".0") + unit)
