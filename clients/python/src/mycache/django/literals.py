"""Fills in a statement's parameters as the driver does, but without a connection.

The module's own parameters are all strings, whereas MySQL treats `1`, `1.0`, `1e0` and `'1'` differently.
"""

from datetime import date, datetime, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from django.db.backends.mysql.base import django_conversions
from django.utils.encoding import force_str

_ENCODED_BY_DRIVER = frozenset([int, bool, NoneType, float, Decimal, date, datetime, timedelta])
_BACKSLASHED = str.maketrans(
    {"\0": r"\0", "\n": r"\n", "\r": r"\r", "\x1a": r"\Z", "\\": r"\\", "'": r"\'", '"': r"\""}
)
_DOUBLED = str.maketrans({"'": "''"})


def fill(sql: str, params: object, backslash_escapes: bool) -> bytes | None:
    """Gives `None` if only the driver can tell what to make of the parameters, or which error to raise."""
    escapes = _BACKSLASHED if backslash_escapes else _DOUBLED
    try:
        if isinstance(params, (tuple, list)):
            sql %= tuple([_literal(value, escapes) for value in params])
        elif isinstance(params, dict):
            sql %= {name: _literal(value, escapes) for name, value in params.items()}
        elif params is not None:
            return None
        return sql.encode()
    except Exception:
        return None


def _literal(value: Any, escapes: dict[int, str]) -> str:
    kind = type(value)
    if kind is int:
        return str(value)
    if isinstance(value, str):
        return f"'{value.translate(escapes)}'"
    if kind in _ENCODED_BY_DRIVER:
        return force_str(django_conversions[kind](value, django_conversions))
    if kind is UUID:
        return f"'{value}'"
    if kind in (tuple, list):
        return f"({','.join(_literal(item, escapes) for item in value)})"
    # Bytes are among these: each driver and version writes them in its own way.
    raise TypeError(kind)
