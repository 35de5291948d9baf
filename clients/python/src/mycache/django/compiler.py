"""The stock SQL compilers. Those that read put off connecting to MySQL, as the cache may answer."""

from importlib import import_module
from typing import Any

# Which of its classes are MySQL's own differs between Django's versions.
_stock = import_module("django.db.backends.mysql.compiler")


class _Reading:
    connection: Any

    def execute_sql(self, *args: Any, **kwargs: Any) -> Any:
        self.connection.may_defer_connecting = True
        try:
            return super().execute_sql(*args, **kwargs)  # type: ignore[misc]
        finally:
            self.connection.may_defer_connecting = False


SQLCompiler = type("SQLCompiler", (_Reading, _stock.SQLCompiler), {})
SQLAggregateCompiler = type("SQLAggregateCompiler", (_Reading, _stock.SQLAggregateCompiler), {})


def __getattr__(name: str) -> Any:
    return getattr(_stock, name)
