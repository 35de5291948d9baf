"""Gives a statement's parameters the meaning that they have with a MySQL driver.

The module takes every parameter for a string. So numbers and NULL are written into the statement, where they keep
their types, and the module finds them again as literals. No text of the caller's is ever written there.
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum
from functools import lru_cache

from mycache.words import Value, word

# A question mark, or a string, name or comment, in which one means nothing.
_TOKEN = re.compile(
    rb"""\?|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|`[^`]*`|/\*.*?\*/|(?:\#|--(?=\s))[^\n]*""",
    re.DOTALL,
)


def bind(statement: str, parameters: Sequence[Value | None]) -> list[bytes]:
    """Gives the statement, and then the parameters that it still has."""
    first, *pieces = _pieces(statement)
    if len(pieces) != len(parameters):
        raise ValueError(f"the statement has {len(pieces)} ? for {len(parameters)} parameter(s)")
    text, strings = [first], []
    for value, piece in zip(parameters, pieces, strict=True):
        if value is None:
            text += b"NULL", piece
        elif number := _number(value):
            text += number, piece
        else:
            text += b"?", piece
            strings.append(word(value))
    return [b"".join(text), *strings]


@lru_cache(maxsize=1024)
def _pieces(statement: str) -> list[bytes]:
    """The text around the placeholders."""
    text = word(statement)
    marks = [token.start() for token in _TOKEN.finditer(text) if token[0] == b"?"]
    return [text[start + 1 : end] for start, end in zip([-1, *marks], [*marks, len(text)], strict=True)]


def _number(value: Value) -> bytes | None:
    match value:
        case int() | Decimal():
            return word(value)
        case float():
            # Without an exponent it would be a DECIMAL.
            return digits if b"e" in (digits := word(value)) else digits + b"e0"
        case Enum():
            return _number(value.value)
    return None
