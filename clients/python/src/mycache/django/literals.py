"""Fills in a statement's parameters as the driver does, but without a connection.

The module's own parameters are all strings, whereas MySQL treats `1`, `1.0`, `1e0` and `'1'` differently.
"""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from django.db.backends.mysql.base import django_conversions
from django.utils.encoding import force_str

Quote = Callable[[str], str]

_ENCODED_BY_DRIVER = frozenset([int, bool, NoneType, float, Decimal, date, datetime, timedelta])
_BACKSLASHED = str.maketrans(
    {"\0": r"\0", "\n": r"\n", "\r": r"\r", "\x1a": r"\Z", "\\": r"\\", "'": r"\'", '"': r"\""}
)


def fill(sql: str, params: object, backslash_escapes: bool) -> bytes | None:
    """Gives `None` if only the driver can tell what to make of the parameters, or which error to raise."""
    try:
        return _fill(sql, params, _with_backslashes if backslash_escapes else _with_doubled_quotes)
    except Exception:
        return None


def arguments(sql: str, params: object, text: bytes) -> list[bytes]:
    """Gives the arguments of `MYCACHE.SQL` for a statement that `fill` has made `text` of.

    What a backslash means depends on the server's `sql_mode`, which may have changed since it was read. A value could
    then end its own quotes. So each string that needs escaping is left for the module to quote.
    """
    if b"\\" not in text:
        return [text]
    strings = []

    def quote(value: str) -> str:
        if (literal := _with_backslashes(value)).count("\\") == 0:
            return literal
        strings.append(str.encode(value))
        return "?"

    return [_fill(sql, params, quote), *strings]


def _with_backslashes(value: str) -> str:
    return "'" + str.translate(value, _BACKSLASHED) + "'"


def _with_doubled_quotes(value: str) -> str:
    return "'" + str.replace(value, "'", "''") + "'"


def _fill(sql: str, params: object, quote: Quote) -> bytes:
    if isinstance(params, (tuple, list)):
        sql %= tuple([_literal(value, quote) for value in params])
    elif isinstance(params, dict):
        sql %= _Named(params, quote)
    elif params is not None:
        raise TypeError(type(params))
    return sql.encode()


class _Named:
    """Quotes named parameters in the order of their uses, once for each."""

    def __init__(self, params: dict[str, Any], quote: Quote) -> None:
        self._params = params
        self._quote = quote

    def __getitem__(self, name: str) -> str:
        return _literal(self._params[name], self._quote)

    def __str__(self) -> str:
        raise TypeError("%s needs a sequence of parameters")


def _literal(value: Any, quote: Quote) -> str:
    kind = type(value)
    if kind is int:
        return str(value)
    if isinstance(value, str):
        return quote(value)
    if kind in _ENCODED_BY_DRIVER:
        return force_str(django_conversions[kind](value, django_conversions))
    if kind is UUID:
        return f"'{value}'"
    if kind in (tuple, list):
        return f"({','.join(_literal(item, quote) for item in value)})"
    # Bytes are among these: each driver and version writes them in its own way.
    raise TypeError(kind)
