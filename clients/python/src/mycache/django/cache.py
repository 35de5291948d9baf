"""The module, as all threads of a process share it. Nothing here raises because Redis has failed."""

import logging
import time
from typing import Any

from redis import RedisError, ResponseError, TimeoutError
from redis.exceptions import NoPermissionError

from mycache.django.breaker import Breaker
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
        # The STATUS of each primary, or why there is none.
        self._statuses: list[dict[bytes, Any]] | str = "Redis has not answered yet"
        self._statuses_expire = 0.0

    def outage(self) -> str | None:
        """Why the module cannot be asked for now."""
        if self._breaker.problem() is None and (start := time.monotonic()) > self._statuses_expire:
            try:
                self._statuses = self._read_statuses()
                self._statuses_expire = time.monotonic() + _STATUS_LIFETIME
            except RedisError as error:
                self._breaker.fail_since(start, str(error))
        return self._breaker.problem()

    def mismatch(self, profile: Profile) -> str | None:
        """Why the module cannot answer for a connection. It goes by what `outage` has last learnt."""
        if isinstance(statuses := self._statuses, str):
            return statuses
        for status in statuses:
            if not status.get(b"sql"):
                return "MYCACHE.SQL is off; set mycache.sql to yes"
            if status[b"feed"] == b"manual":
                return "mycache.feed is manual, so the module would not learn of Django's writes"
            if not status[b"mysql_server"]:
                return "the module has not reached MySQL; see MYCACHE.DOCTOR"
            if (server := status[b"mysql_server"].decode().strip()) != profile.server:
                return f"the module follows the server '{server}', not '{profile.server}'"
            if (database := status[b"mysql_database"].decode()) != profile.database:
                return f"the module follows the database '{database}', not '{profile.database}'"
        return None

    def has_refused(self, sql: str) -> bool:
        return sql in self._refusals

    def select(self, sql: str, arguments: list[bytes]) -> list[Any] | None:
        """Takes a statement without its values, and what to send. Gives columns and rows, or `None` to ask MySQL."""
        start = time.monotonic()
        try:
            reply: list[Any] = self._server.ask(b"MYCACHE.SQL", *arguments, b"COLUMNS")
        except RedisError as error:
            # The error may quote a value, which must not be able to start a line of the log.
            logger.debug("Not cached: %r: %r", str(error), sql)
            is_refusal = isinstance(error, ResponseError) and from_reply(error).code not in _OUTAGE_CODES
            # A timeout may be the fault of the statement or of Redis.
            if is_refusal or isinstance(error, TimeoutError):
                self._refusals.add(sql)
            if not is_refusal:
                self._breaker.fail(str(error), stop_syncs=False)
            return None
        self._breaker.probe_if_slow(start)
        self._refusals.discard(sql)
        return reply

    def show_commits(self) -> None:
        """Waits until every process's reads show what has been committed. Failing that, this one's go to MySQL."""
        if self._breaker.allows_syncs():
            start = time.monotonic()
            try:
                self._sync()
            except RedisError as error:
                self._breaker.fail_since(start, f"MYCACHE.SYNC failed: {error}")

    def _read_statuses(self) -> list[dict[bytes, Any]] | str:
        try:
            replies = self._ask(b"MYCACHE.STATUS")
        except NoPermissionError:
            return "the Redis user may not run MYCACHE.STATUS"
        statuses = [dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies]
        return statuses or "Redis has not loaded the mycache module"

    def _sync(self) -> None:
        try:
            self._ask(b"MYCACHE.SYNC")
        except TimeoutError:
            # If Redis itself answers, the module is still reading a large transaction, which is worth the wait.
            self._ping()
            self._patient_server.ask_all(b"MYCACHE.SYNC")

    def _ping(self) -> None:
        self._server.ask_all(b"PING")

    def _ask(self, command: bytes) -> list[Any]:
        try:
            return self._server.ask_all(command)
        except ResponseError as error:
            if str(error).startswith("unknown command"):
                return []
            raise


_caches: dict[str, Cache] = {}


def cache_at(url: str) -> Cache:
    """Threads that start together get the same one, so each learns when another's SYNC has failed."""
    return _caches.get(url) or _caches.setdefault(url, Cache(url))
