"""Connections to one Redis. redis-py's client and pool would take longer over a hit than Redis does."""

import os
from typing import Any

from redis import ConnectionError, ConnectionPool, ResponseError
from redis.sentinel import SentinelConnectionPool


class DirectConnections:
    def __init__(self, pool: ConnectionPool) -> None:
        """The pool only makes the connections."""
        self._pool = pool
        # Threads need no lock for `pop` and `append`.
        self._idle: list[Any] = []

    def ask(self, *words: bytes) -> Any:
        try:
            return self._ask_on(self._take_idle(), words)
        except (IndexError, ConnectionError):
            # None was idle, or Redis had closed it.
            return self._ask_on(self._connect(), words)

    def _connect(self) -> Any:
        connection = self._pool.make_connection()
        # Only this call asks the Sentinels for the address. Sending first would connect to the default one.
        connection.connect()
        return connection

    def _take_idle(self) -> Any:
        while not self._is_usable(connection := self._idle.pop()):
            connection.disconnect()
        return connection

    def _is_usable(self, connection: Any) -> bool:
        # Processes that shared a socket would get each other's rows. uWSGI forks without running Python's fork hooks.
        if connection.pid != os.getpid():
            return False
        # After a failover, reads and SYNCs must not go to different servers.
        if isinstance(self._pool, SentinelConnectionPool):
            return bool(self._pool.master_address == (connection.host, connection.port))
        return True

    def _ask_on(self, connection: Any, words: tuple[bytes, ...]) -> Any:
        """The connection is used again only once its reply has been read."""
        try:
            connection.send_command(*words)
            reply = connection.read_response()
        except ResponseError:
            self._idle.append(connection)
            raise
        self._idle.append(connection)
        return reply
