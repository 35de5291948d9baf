"""Keeps requests away from a Redis that is down or slow. A background thread finds out when it is back."""

import logging
import os
import threading
import time
from collections.abc import Callable

from redis import RedisError

logger = logging.getLogger("mycache.django")

#: Seconds. A Redis that takes longer over a PING is slower than no cache.
SLOW = 0.05
_PAUSE = 0.1


class Breaker:
    """Reads resume only after a SYNC that began once writes were no longer skipping theirs.

    So a process sees its own writes, and those that others made during the outage.
    """

    def __init__(self, sync: Callable[[], None], ping: Callable[[], None]) -> None:
        self._sync = sync
        self._ping = ping
        self._problem: str | None = None
        self._allows_syncs = True
        self._failures = 0
        self._lock = threading.Lock()
        self._is_probing = False
        os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._lock, self._is_probing = threading.Lock(), False

    def problem(self) -> str | None:
        """Why reads must go to MySQL for now."""
        if self._problem is not None:
            self.probe()
        return self._problem

    def allows_syncs(self) -> bool:
        return self.problem() is None or self._allows_syncs

    def fail(self, problem: str, stop_syncs: bool) -> None:
        with self._lock:
            was_working, self._problem = self._problem is None, problem
            self._allows_syncs &= not stop_syncs
            self._failures += 1
        if was_working:
            logger.warning("Reads go to MySQL until mycache is back: %s", problem)
        self.probe()

    def probe(self) -> None:
        """Has Redis checked in the background. A slow reply alone says nothing, as it may have been a miss."""
        with self._lock:
            if self._is_probing:
                return
            self._is_probing = True
        threading.Thread(target=self._probe_until_working, name="mycache-breaker", daemon=True).start()

    def _probe_until_working(self) -> None:
        while True:
            failures, had_problem = self._failures, self._problem is not None
            self._check(had_problem)
            with self._lock:
                if self._failures == failures:
                    self._problem, self._is_probing = None, False
                    break
            time.sleep(_PAUSE)
        if had_problem:
            logger.info("mycache is back")

    def _check(self, must_sync: bool) -> None:
        try:
            if must_sync:
                if not self._allows_syncs:
                    self._sync()
                    self._allows_syncs = True
                self._sync()
            if all(self._is_ping_slow() for _ in range(3)):
                self.fail(f"Redis takes over {SLOW * 1000:.0f} ms to answer", stop_syncs=False)
        except RedisError as error:
            self.fail(str(error), stop_syncs=True)

    def _is_ping_slow(self) -> bool:
        start = time.monotonic()
        self._ping()
        return time.monotonic() - start > SLOW
