"""The module, as all threads of a process share it. Nothing here raises because Redis has failed."""

import functools
import logging
import time
from typing import Any

from redis import RedisError, ResponseError, TimeoutError

from mycache.django.breaker import SLOW, Breaker
from mycache.django.profile import Profile
from mycache.django.refusals import Refusals
from mycache.django.server import Server
from mycache.errors import from_reply

logger = logging.getLogger("mycache.django")

# Seconds.
_TIMEOUT = 1.0
#: The default `max-stale-ms`. Once that has passed, every read shows a write even without a SYNC.
_LONGEST_SYNC = 5.0
_STATUS_LIFETIME = 1.0

_OUTAGE_CODES = frozenset(["MYSQLDOWN", "LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY"])


class Cache:
    def __init__(self, url: str) -> None:
        self._server = Server(url, _TIMEOUT)
        self._patient_server = Server(url, _LONGEST_SYNC)
        self._breaker = Breaker(self._sync, self._ping)
        self._refusals = Refusals()
        # The STATUS of each primary. There is none if the module is missing.
        self._statuses: list[dict[bytes, Any]] = []
        self._statuses_expire = 0.0

    def outage(self) -> str | None:
        """Why the module cannot be asked for now."""
        if self._breaker.problem() is None and time.monotonic() > self._statuses_expire:
            try:
                self._statuses = [dict(zip(own[::2], own[1::2], strict=True)) for own in self._ask("MYCACHE.STATUS")]
                self._statuses_expire = time.monotonic() + _STATUS_LIFETIME
            except RedisError as error:
                self._breaker.fail(str(error), stop_syncs=isinstance(error, TimeoutError))
        return self._breaker.problem()

    def mismatch(self, profile: Profile) -> str | None:
        """Why the module cannot answer for a connection. It goes by what `outage` has last learnt."""
        if not self._statuses:
            return "Redis has not loaded the mycache module"
        for status in self._statuses:
            if not status.get(b"sql"):
                return "MYCACHE.SQL is off; set mycache.sql to yes"
            if not status[b"mysql_server"]:
                return "the module has not reached MySQL; see MYCACHE.DOCTOR"
            if (server := status[b"mysql_server"].decode().strip()) != profile.server:
                return f"the module follows the server '{server}', not '{profile.server}'"
            if (database := status[b"mysql_database"].decode()) != profile.database:
                return f"the module follows the database '{database}', not '{profile.database}'"
        return None

    def has_refused(self, sql: str) -> bool:
        return sql in self._refusals

    def select(self, sql: str, text: bytes) -> list[Any] | None:
        """Takes a statement without and with its values. Gives the columns and the rows, or `None` to ask MySQL."""
        start = time.monotonic()
        try:
            reply: list[Any] = self._server.ask(b"MYCACHE.SQL", text, b"COLUMNS")
        except RedisError as error:
            logger.debug("Not cached: %s: %s", error, sql)
            is_refusal = isinstance(error, ResponseError) and from_reply(error).code not in _OUTAGE_CODES
            # A timeout may be the fault of the statement or of Redis.
            if is_refusal or isinstance(error, TimeoutError):
                self._refusals.add(sql)
            if not is_refusal:
                self._breaker.fail(str(error), stop_syncs=False)
            return None
        if time.monotonic() - start > SLOW:
            self._breaker.probe()
        self._refusals.discard(sql)
        return reply

    def show_commits(self) -> None:
        """Waits until every process's reads show what has been committed. Failing that, this one's go to MySQL."""
        if self._breaker.allows_syncs():
            try:
                self._sync()
            except RedisError as error:
                self._breaker.fail(f"MYCACHE.SYNC failed: {error}", stop_syncs=True)

    def _sync(self) -> None:
        try:
            self._ask("MYCACHE.SYNC")
        except TimeoutError:
            # If Redis itself answers, the module is still reading a large transaction, which is worth the wait.
            self._ping()
            self._patient_server.ask_all("MYCACHE.SYNC")

    def _ping(self) -> None:
        self._server.ask_all("PING")

    def _ask(self, command: str) -> list[Any]:
        try:
            return self._server.ask_all(command)
        except ResponseError as error:
            if str(error).startswith("unknown command"):
                return []
            raise


@functools.cache
def cache_at(url: str) -> Cache:
    return Cache(url)
