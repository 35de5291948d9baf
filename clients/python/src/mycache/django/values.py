"""Turns the module's reply into the values that Django gets from the installed driver."""

from collections.abc import Callable
from typing import Any

from django.db.backends.mysql.base import django_conversions
from MySQLdb.constants import FIELD_TYPE

from mycache.results import CONVERTERS

Rows = tuple[tuple[Any, ...], ...]


def _through_driver(field_type: int) -> Callable[[bytes], Any]:
    return lambda value: django_conversions[field_type](value.decode())


def _unless_invalid(kind: bytes, field_type: int) -> Callable[[bytes], Any]:
    """The drivers differ only in what they give for the likes of 0000-00-00, and are slow at the other dates."""
    convert, convert_invalid = CONVERTERS[kind], _through_driver(field_type)
    return lambda value: convert(value) or convert_invalid(value)


_CONVERTERS = {
    **CONVERTERS,
    b"time": _through_driver(FIELD_TYPE.TIME),
    b"date": _unless_invalid(b"date", FIELD_TYPE.DATE),
    b"datetime": _unless_invalid(b"datetime", FIELD_TYPE.DATETIME),
    b"timestamp": _unless_invalid(b"timestamp", FIELD_TYPE.TIMESTAMP),
}


def rows_of(reply: list[Any]) -> Rows | None:
    """Gives `None` for a type or a value that only the driver knows what to make of, or which error to raise."""
    try:
        return _convert(*reply)
    except (KeyError, ValueError):
        return None


def _convert(columns: list[list[bytes]], rows: list[list[bytes | None]]) -> Rows:
    converters = [_CONVERTERS[kind] for _, kind in columns]
    return tuple(
        [
            tuple([None if value is None else convert(value) for convert, value in zip(converters, row, strict=True)])
            for row in rows
        ]
    )
