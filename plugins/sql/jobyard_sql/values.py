"""Converts database values to JSON values."""

import json
import math
from datetime import timedelta
from decimal import Decimal
from typing import Any


def to_json(value: object) -> Any:
    return json.loads(json.dumps(value, default=_convert), parse_constant=str)


def _convert(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal) and math.isfinite(value) and Decimal(str(float(value))) == value:
        return int(value) if value == int(value) else float(value)
    return str(value)
