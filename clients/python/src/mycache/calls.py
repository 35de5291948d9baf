"""What each method of a client sends, and what it makes of the reply."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, TypeVar

from mycache import results, statements, words
from mycache.errors import MycacheError
from mycache.results import Row
from mycache.words import Value, Values, word

F = TypeVar("F", bound=Callable[..., Any])
T_co = TypeVar("T_co", covariant=True)


@dataclass(slots=True)
class Call(Generic[T_co]):
    # The command without `MYCACHE.`, and its arguments.
    words: list[bytes]
    # The word by which a cluster routes it.
    route: bytes
    convert: Callable[[Any], T_co]
    # For a GET, how many values the caller gave as the id.
    id_length: int | None = None


def get(table: str, id: Values, *, fields: Sequence[str] | None = None, fresh: bool = False) -> Call[Row | None]:
    """The row with this primary key, or None. A composite key is a tuple."""
    parts = _id(id)
    return Call([b"GET", word(table), *parts, *_options(fields, fresh)], parts[0], _row, len(parts))


def find(
    table: str,
    where: Mapping[str, Value],
    *,
    fields: Sequence[str] | None = None,
    limit: int | None = None,
    fresh: bool = False,
) -> Call[list[Row]]:
    """The rows whose columns have these values, in primary-key order. The columns must lead an index."""
    if not where:
        raise ValueError("give at least one column to find rows by")
    command = [b"FIND", word(table), word(",".join(where)), *map(word, where.values()), *_options(fields, fresh)]
    if limit is not None:
        command += b"LIMIT", word(limit)
    return Call(command, command[3], _rows)


def query(name: str, parameters: Values = (), *, fresh: bool = False) -> Call[list[Row]]:
    """The rows of a query in the catalog."""
    command = [b"QUERY", word(name), *words.each(parameters), *_options(None, fresh)]
    return Call(command, command[2], _rows)


def sql(statement: str, parameters: Value | Sequence[Value | None] = (), *, fresh: bool = False) -> Call[list[Row]]:
    """The rows of a SELECT, with `?` for each parameter. If it fails with the code NOQUERY, ask MySQL instead."""
    command = [b"SQL", *statements.bind(statement, words.listed(parameters)), *_options(None, fresh)]
    return Call(command, command[1], _rows)


def insert(table: str, values: Mapping[str, Value | None]) -> Call[Any]:
    """Gives the new row's id, which is a tuple for a composite key."""
    given: dict[bytes, Value] = {}
    for value in values.values():
        # If "7" and 7 were both given, a reply in text is the former.
        if value is not None and isinstance(given.get(spelling := word(value), 0), int):
            given[spelling] = value

    def convert(reply: Any) -> Any:
        if isinstance(reply, list):
            return tuple(map(convert, reply))
        # The reply tells only integers from other types, so a part that the caller gave comes back as it was.
        return given.get(reply, reply)

    # Any shard takes an INSERT, but only the row's own shows it at once. The id usually comes first.
    return Call([b"INSERT", word(table), *words.assignments(values)], next(iter(given), b""), convert)


def update(table: str, id: Values, values: Mapping[str, Value | None], *, upsert: bool = False) -> Call[bool]:
    """Gives False if there is no such row. With `upsert`, creates it instead."""
    return _write(b"UPDATE", table, id, words.assignments(values), upsert, bool)


def increment(table: str, id: Values, column: str, amount: float | Decimal = 1, *, upsert: bool = False) -> Call[Any]:
    """Gives the new value, or None if there is no such row. With `upsert`, creates it instead."""
    # The reply tells only integers from other numbers.
    kind = float if isinstance(amount, float) else Decimal

    def convert(reply: int | bytes | None) -> Any:
        return kind(reply.decode()) if isinstance(reply, bytes) else reply

    return _write(b"INCRBY", table, id, [word(column), word(amount)], upsert, convert)


def delete(table: str, id: Values) -> Call[bool]:
    """Gives False if there is no such row."""
    return _write(b"DELETEROW", table, id, [], False, bool)


def described_like(make: Callable[..., Call[Any]], method: F) -> F:
    """Gives a client's method the name, parameters and docstring of the function that makes its call."""
    parameters = inspect.signature(make).parameters.values()
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([own, *parameters])  # type: ignore[attr-defined]
    method.__name__, method.__doc__ = make.__name__, make.__doc__
    return method


def _write(
    name: bytes, table: str, id: Values, rest: list[bytes], upsert: bool, convert: Callable[[Any], T_co]
) -> Call[T_co]:
    parts = _id(id)
    return Call([name, word(table), *parts, *rest, *([b"UPSERT"] if upsert else [])], parts[0], convert)


def _id(id: Values) -> list[bytes]:
    parts = words.each(id)
    if not parts:
        raise ValueError("an id needs at least one value")
    return parts


def _options(fields: Sequence[str] | None, fresh: bool) -> list[bytes]:
    # COLUMNS comes first, so that the reply shows if the module has taken it for a missing value.
    options = [b"COLUMNS"]
    if fields is not None:
        options += words.counted(b"FIELDS", words.each(fields))
    if fresh:
        options.append(b"FRESH")
    return options


def _rows(reply: Any) -> list[Row]:
    match reply:
        case [[[_, _], *_], _]:
            return results.dicts(reply)
    raise MycacheError("ERR the number of values does not fit the key or the parameters")


def _row(reply: Any) -> Row | None:
    return None if reply is None else _rows(reply)[0]
