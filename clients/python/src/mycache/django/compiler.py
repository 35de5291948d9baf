"""The stock SQL compilers. Those that read put off connecting to MySQL, as the cache may answer."""

from importlib import import_module
from typing import Any

from mycache.django.bypassing import bypass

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


class _Updating:
    def pre_sql_setup(self, *args: Any, **kwargs: Any) -> Any:
        """An update across tables first selects the ids of its rows. It must not write by an outdated answer."""
        with bypass():
            return super().pre_sql_setup(*args, **kwargs)  # type: ignore[misc]


SQLCompiler = type("SQLCompiler", (_Reading, _stock.SQLCompiler), {})
SQLAggregateCompiler = type("SQLAggregateCompiler", (_Reading, _stock.SQLAggregateCompiler), {})
SQLUpdateCompiler = type("SQLUpdateCompiler", (_Updating, _stock.SQLUpdateCompiler), {})


def __getattr__(name: str) -> Any:
    return getattr(_stock, name)
