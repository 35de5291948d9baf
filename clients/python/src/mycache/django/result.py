"""A result from the cache, with the reading half of a driver's cursor."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from MySQLdb import ProgrammingError

from mycache.django.values import Rows
from mycache.results import names

Row = tuple[Any, ...]


class Result:
    def __init__(self, text: bytes, reply: list[Any], rows: Rows, run: Callable[[bytes], Any]) -> None:
        """`run` executes a statement on MySQL and gives its cursor."""
        # Django's query log reads this attribute of both drivers' cursors.
        self._executed = text
        self._reply = reply
        self._rows = rows
        self._run = run
        self.rowcount = len(rows)
        self.rownumber = 0

    def fetchone(self) -> Row | None:
        rows = self.fetchmany(1)
        return rows[0] if rows else None

    def fetchmany(self, size: int | None = None) -> Rows:
        rows = self._rows[self.rownumber : self.rownumber + (size or 1)]
        self.rownumber += len(rows)
        return rows

    def fetchall(self) -> Rows:
        return self.fetchmany(self.rowcount)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def scroll(self, value: int, mode: str = "relative") -> None:
        if mode not in ("relative", "absolute"):
            raise ProgrammingError(f"unknown scroll mode {mode!r}")
        position = value + (self.rownumber if mode == "relative" else 0)
        if not 0 <= position < self.rowcount:
            raise IndexError("out of range")
        self.rownumber = position

    def nextset(self) -> None:
        self.rownumber = self.rowcount

    @cached_property
    def description(self) -> tuple["Column", ...]:
        return tuple(Column(self, index, name) for index, name in enumerate(names(self._reply)))

    @cached_property
    def from_mysql(self) -> Any:
        """A driver's cursor that has run the same statement, for the details that the cache does not hold."""
        return self._run(self._executed)

    def __getattr__(self, name: str) -> Any:
        if name in ("lastrowid", "warning_count", "description_flags"):
            return getattr(self.from_mysql, name)
        raise AttributeError(name)


class Column(Sequence[Any]):
    """An item of `description`. Most callers want only the name, so MySQL is asked when one wants more."""

    def __init__(self, result: Result, index: int, name: str) -> None:
        self._result = result
        self._index = index
        self._name = name

    def _whole(self) -> Row:
        return tuple(self._result.from_mysql.description[self._index])

    def __getitem__(self, item: Any) -> Any:
        return self._name if item == 0 else self._whole()[item]

    def __len__(self) -> int:
        return 7

    def __eq__(self, other: object) -> bool:
        return self._whole() == other

    def __hash__(self) -> int:
        return hash(self._whole())

    def __repr__(self) -> str:
        return repr(self._whole())

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._whole(),)
