"""Answers an alias's SELECTs from the cache, when that gives what its own connection would."""

import functools
import logging
import re
from typing import TYPE_CHECKING, Any

from mycache.django import sessions
from mycache.django.bypassing import is_bypassed
from mycache.django.literals import arguments, fill
from mycache.django.profile import Profile, read_profile
from mycache.django.result import Result
from mycache.django.statements import Statement
from mycache.django.validation import is_test_database
from mycache.django.values import rows_of

if TYPE_CHECKING:
    from mycache.django.base import DatabaseWrapper

logger = logging.getLogger("mycache.django")

_ZERO_DATE = re.compile(rb"0000-|-00")


class Reader:
    def __init__(self, database: "DatabaseWrapper") -> None:
        self._database = database
        self._last_served: bytes | None = None

    def read(self, statement: Statement, params: Any) -> Result | None:
        """Gives `None` if the statement must go to MySQL."""
        database, cache = self._database, self._database.cache
        if is_bypassed() or not database.is_autocommitting or cache.has_refused(statement.sql) or cache.outage():
            return None
        history = database.history
        if not history.allows_cache:
            return None
        profile = self._fit_profile()
        if isinstance(profile, str):
            if not is_test_database(database.settings_dict):
                _warn_once(database.alias, profile)
            return None
        text = fill(statement.sql, params, profile.has_backslash_escapes)
        if text is None or not (profile.has_global_date_rules or _ignores_date_rules(statement, text)):
            return None

        session = sessions.recognise(statement.sql, params)
        sql, values = (session.sql, session.params) if session else (statement.sql, params)
        asked = fill(sql, values, profile.has_backslash_escapes) if session else text
        reply = cache.select(statement.sql, arguments(sql, values, asked)) if asked else None
        if reply is None or (rows := rows_of(reply)) is None:
            return None
        if session and (rows := session.unexpired(rows)) is None:
            return None
        self._last_served = text
        return Result(text, reply, rows, self._run)

    def obstacle(self) -> str | None:
        """Why no read of this alias can be served."""
        verdict = self._database.cache.outage() or self._fit_profile()
        return verdict if isinstance(verdict, str) else None

    def yield_to(self, statement: Statement) -> None:
        """Precedes a statement that goes to MySQL. If it asks about one that the cache served, MySQL runs that too."""
        last_served, self._last_served = self._last_served, None
        if statement.looks_back and last_served:
            self._run(last_served)

    def _fit_profile(self) -> Profile | str:
        """Gives the connection's profile, or the reason why the module cannot answer for it."""
        database, history = self._database, self._database.history
        if option := history.target.unfit_option:
            return f"OPTIONS has {option}, whose effect on results cannot be checked"
        profile = history.profile
        if profile is None:
            cursor = database.stock_cursor()
            profile = read_profile(cursor, database.mysql_server_data)
            cursor.close()
            database.history.keep_profile(profile)
        if profile.differences:
            return f"its connection differs from a new utf8mb4 one in {', '.join(profile.differences)}"
        return database.cache.mismatch(profile) or profile

    def _run(self, text: bytes) -> Any:
        cursor = self._database.stock_cursor()
        with self._database.wrap_database_errors:
            cursor.execute(text.decode())
        return cursor


def _ignores_date_rules(statement: Statement, text: bytes) -> bool:
    return statement.is_plain and not _ZERO_DATE.search(text)


@functools.lru_cache(maxsize=256)
def _warn_once(alias: str, reason: str) -> None:
    logger.warning("Database '%s' is read without mycache: %s", alias, reason)
