"""Connections for reads. redis-py's client and pool would take longer over a hit than Redis does."""

import os
from typing import Any

from redis import ConnectionError, ConnectionPool, ResponseError


class DirectConnections:
    def __init__(self, pool: ConnectionPool) -> None:
        """The pool only makes the connections."""
        self._pool = pool
        # Threads need no lock for `pop` and `append`.
        self._idle: list[Any] = []
        os.register_at_fork(after_in_child=self._idle.clear)

    def ask(self, *words: bytes) -> Any:
        try:
            return self._ask_on(self._idle.pop(), words)
        except (IndexError, ConnectionError):
            # None was idle, or Redis had closed it.
            return self._ask_on(self._pool.make_connection(), words)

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
