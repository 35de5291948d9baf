"""The class that Django loads for `"ENGINE": "mycache.django"`."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS
from django.db.backends.mysql import base, operations
from django.db.backends.signals import connection_created
from django.utils.functional import cached_property

from mycache.django.cache import cache_at
from mycache.django.cursor import Cursor
from mycache.django.history import History
from mycache.django.reader import Reader
from mycache.django.statements import Statement
from mycache.django.target import target_of
from mycache.django.validation import DatabaseValidation

# django-stubs leaves out the methods that a backend overrides.
_Stock: Any = base.DatabaseWrapper


class DatabaseOperations(operations.DatabaseOperations):
    compiler_module = "mycache.django.compiler"


class DatabaseWrapper(_Stock):  # type: ignore[misc]
    ops_class = DatabaseOperations
    validation_class = DatabaseValidation

    def __init__(self, settings_dict: dict[str, Any], alias: str = DEFAULT_DB_ALIAS) -> None:
        try:
            self.cache = cache_at(settings_dict.get("MYCACHE_URL") or "")
        except ValueError as error:
            raise ImproperlyConfigured(f"Database '{alias}' needs a valid MYCACHE_URL: {error}") from error
        super().__init__(settings_dict, alias)
        self.reader = Reader(self)
        #: Set while the ORM reads. Any other caller of `cursor()` may count on it to connect.
        self.may_defer_connecting = False
        # None while Django sets a new connection up.
        self._history: History | None = None

    @property
    def history(self) -> History:
        """That of the open connection, or else of the one that would be opened."""
        if self.connection is None or self._history is None:
            return History(target_of(self.settings_dict))
        return self._history

    @property
    def is_autocommitting(self) -> bool:
        autocommit = self.settings_dict["AUTOCOMMIT"] if self.connection is None else self.autocommit
        return autocommit and not self.in_atomic_block

    @cached_property
    def mysql_server_data(self) -> Any:
        profile = self.history.profile
        return profile.server_data if profile else _Stock.mysql_server_data.real_func(self)

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        self._history = None
        return super().get_new_connection(conn_params)

    def init_connection_state(self) -> None:
        super().init_connection_state()
        self._history = History(target_of(self.settings_dict))

    def _cursor(self, name: str | None = None) -> Any:
        may_defer, self.may_defer_connecting = self.may_defer_connecting, False
        self.close_if_health_check_failed()
        # A receiver of connection_created may change what the connection reads.
        if may_defer and self.is_autocommitting and not connection_created.has_listeners(type(self)):
            return self._prepare_cursor(Cursor(self))
        return super()._cursor(name)

    def create_cursor(self, name: str | None = None) -> Cursor:
        return Cursor(self, self.stock_cursor())

    def stock_cursor(self) -> Any:
        self.ensure_connection()
        return super().create_cursor()

    def record(self, statement: Statement, succeeded: bool) -> None:
        """Follows each statement that has gone to MySQL."""
        # A raw `SET autocommit = 1` is known only to the driver.
        autocommit = self.autocommit or (succeeded and self.connection.get_autocommit())
        if self._history and self._history.record(statement, succeeded, autocommit):
            self.cache.show_commits()

    def _commit(self) -> None:
        # A commit that fails may have taken effect.
        try:
            super()._commit()
            self.history.end_transaction()
        finally:
            self._show_writes()

    def _rollback(self) -> None:
        # Writes to a MyISAM table are not rolled back.
        try:
            super()._rollback()
            self.history.end_transaction()
        finally:
            self._show_writes()

    def _set_autocommit(self, autocommit: bool) -> None:
        with self.wrap_database_errors:
            was_off = not self.connection.get_autocommit()
        super()._set_autocommit(autocommit)
        # Turning it on commits.
        if autocommit and was_off:
            self._show_writes()

    def _show_writes(self) -> None:
        if self._history and self._history.take_written():
            self.cache.show_commits()
