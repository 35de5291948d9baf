"""The stock backend's cursor, with the cache in front of it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from mycache.django.result import Result
from mycache.django.statements import Kind, Statement, classify

if TYPE_CHECKING:
    from mycache.django.base import DatabaseWrapper

_PROCEDURE = Statement("CALL", Kind.UNKNOWN)


class Cursor:
    def __init__(self, database: "DatabaseWrapper", stock: Any = None) -> None:
        """Without a `stock` cursor, it makes one when a statement has to go to MySQL."""
        self._database = database
        self._connection = database.connection
        self._stock = stock
        self._result: Result | None = None
        self._is_closed = False
        # A procedure, or a list of statements, can go on writing until its last result has been read.
        self._may_be_running = False

    def execute(self, query: Any, args: Any = None) -> Any:
        statement = classify(query)
        if statement.may_be_cached and self._is_open():
            self._result = self._database.reader.read(statement, args)
            if self._result is not None:
                return self._result.rowcount
        return self._run(statement, lambda cursor: cursor.execute(query, args))

    def executemany(self, query: Any, args: Any) -> Any:
        return self._run(classify(query), lambda cursor: cursor.executemany(query, args))

    def callproc(self, *args: Any) -> Any:
        return self._run(_PROCEDURE, lambda cursor: cursor.callproc(*args))

    def nextset(self) -> Any:
        try:
            return (self._result or self._stock_cursor()).nextset()
        finally:
            self._show_late_commits()

    def close(self) -> None:
        self._is_closed = True
        try:
            if self._stock is not None:
                self._stock.close()
        finally:
            self._show_late_commits()
            self._may_be_running = False

    def __getattr__(self, name: str) -> Any:
        if self._result is not None and hasattr(self._result, name):
            return getattr(self._result, name)
        return getattr(self._stock_cursor(), name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._result or self._stock_cursor())

    def _is_open(self) -> bool:
        return not self._is_closed and (self._connection is None or self._connection is self._database.connection)

    def _stock_cursor(self) -> Any:
        if self._stock is None:
            self._stock = self._database.stock_cursor()
        return self._stock

    def _run(self, statement: Statement, action: Callable[[Any], Any]) -> Any:
        self._result = None
        self._database.reader.yield_to(statement)
        cursor, succeeded = self._stock_cursor(), False
        try:
            outcome = action(cursor)
            succeeded = True
            return outcome
        finally:
            self._show_late_commits()
            self._may_be_running = statement.kind is Kind.UNKNOWN
            self._database.record(statement, succeeded)

    def _show_late_commits(self) -> None:
        if self._may_be_running:
            self._database.cache.show_commits()
