"""Turns the reply to a read with `COLUMNS` into the values that mysqlclient gives.

The reply is `[columns, rows]`, with every string as bytes.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

from mycache.errors import MycacheError

Row = dict[str, Any]


def _date(text: bytes) -> date | None:
    try:
        return date.fromisoformat(text.decode())
    except ValueError:
        # MySQL can hold dates that no calendar has, such as 0000-00-00.
        return None


def _datetime(text: bytes) -> datetime | None:
    try:
        return datetime.fromisoformat(text.decode())
    except ValueError:
        return None


def _timedelta(text: bytes) -> timedelta:
    clock, _, fraction = text.removeprefix(b"-").partition(b".")
    hours, minutes, seconds = map(int, clock.split(b":"))
    length = timedelta(0, 3600 * hours + 60 * minutes + seconds, int(fraction.ljust(6, b"0")))
    return -length if text.startswith(b"-") else length


def _decimal(text: bytes) -> Decimal:
    return Decimal(text.decode())


CONVERTERS: dict[bytes, Callable[[bytes], Any]] = {
    **dict.fromkeys(b"tinyint smallint mediumint int bigint year".split(), int),
    **dict.fromkeys(b"float double".split(), float),
    **dict.fromkeys(b"char varchar text enum set json".split(), bytes.decode),
    **dict.fromkeys(b"bit binary varbinary blob geometry null".split(), bytes),
    b"decimal": _decimal,
    b"date": _date,
    b"datetime": _datetime,
    b"timestamp": _datetime,
    b"time": _timedelta,
}


def names(reply: Sequence[Any]) -> list[str]:
    """The columns' names."""
    return [name.decode() for name, _ in reply[0]]


def dicts(reply: Sequence[Any]) -> list[Row]:
    columns, rows = reply
    keys, converters = _layout(tuple(map(tuple, columns)))
    return [
        {
            key: None if value is None else convert(value)
            for key, convert, value in zip(keys, converters, row, strict=True)
        }
        for row in rows
    ]


@lru_cache(maxsize=1024)
def _layout(columns: tuple[tuple[bytes, bytes], ...]) -> tuple[list[str], list[Callable[[bytes], Any]]]:
    keys = [name.decode() for name, _ in columns]
    if len(set(keys)) < len(keys):
        repeated = max(keys, key=keys.count)
        raise MycacheError(f"ERR two columns are named '{repeated}', so a row cannot be a dict; rename one with AS")
    return keys, [CONVERTERS[kind] for _, kind in columns]
