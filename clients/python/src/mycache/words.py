"""Turns Python values into the words of a command, spelled as MySQL reads them."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

Value = str | bytes | bytearray | memoryview | int | float | Decimal | date | time | timedelta | UUID | Enum
Values = Value | Sequence[Value]


def word(value: Value) -> bytes:
    match value:
        case str():
            return value.encode()
        case int():
            return b"%d" % value
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case float() if math.isfinite(value):
            return repr(float(value)).encode()
        case Decimal() if value.is_finite():
            return f"{value:f}".encode()
        case float() | Decimal():
            raise ValueError(f"MySQL has no number {value}")
        case datetime() | time() if value.tzinfo is not None:
            raise ValueError(f"MySQL takes no time zone; convert {value} to the column's zone, and remove its tzinfo")
        case date() | time() | UUID():
            return str(value).encode()
        case timedelta():
            return _duration(value)
        case Enum():
            return word(value.value)
        case None:
            raise TypeError(
                "only sql() and the values of a write take None; to find NULLs, write IS NULL in a statement"
            )
    raise TypeError(f"MySQL has no type for a {type(value).__name__}; pass a str, bytes, a number, a date or a time")


def _duration(value: timedelta) -> bytes:
    length = abs(value)
    minutes, seconds = divmod(86400 * length.days + length.seconds, 60)
    clock = b"%s%02d:%02d:%02d" % (b"" if value == length else b"-", *divmod(minutes, 60), seconds)
    return b"%s.%06d" % (clock, length.microseconds) if length.microseconds else clock


def listed(values: Value | Sequence[Value | None]) -> Sequence[Any]:
    """Takes one value, or a tuple or list of them."""
    return values if isinstance(values, (tuple, list)) else [values]


def each(values: Values) -> list[bytes]:
    return list(map(word, listed(values)))


def counted(option: bytes, words: list[bytes]) -> list[bytes]:
    return [option, b"%d" % len(words), *words]


def assignments(values: Mapping[str, Value | None]) -> list[bytes]:
    """The FIELDS and NULLS of a write."""
    pairs = [part for name, value in values.items() if value is not None for part in (word(name), word(value))]
    nulls = [word(name) for name, value in values.items() if value is None]
    fields = [b"FIELDS", b"%d" % (len(pairs) // 2), *pairs] if pairs else []
    return fields + counted(b"NULLS", nulls) if nulls else fields
