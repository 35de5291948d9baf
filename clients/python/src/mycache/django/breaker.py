"""Keeps requests away from a Redis that is down or slow. A background thread finds out when it is back."""

import logging
import os
import threading
import time
from collections.abc import Callable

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
        # These go by process id, as a forked child has none of its parent's threads. uWSGI runs no fork hooks.
        self._locks: dict[int, threading.Lock] = {}
        self._probing_process: int | None = None

    @property
    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def problem(self) -> str | None:
        """Why reads must go to MySQL for now."""
        if self._problem is not None:
            self._probe()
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
        self._probe()

    def fail_since(self, start: float, problem: str) -> None:
        """Writes go on trying SYNC as long as Redis fails quickly, so that none is skipped once it is back."""
        self.fail(problem, stop_syncs=time.monotonic() - start > SLOW)

    def probe_if_slow(self, start: float) -> None:
        """A slow reply alone says nothing, as it may have been a miss."""
        if time.monotonic() - start > SLOW:
            self._probe()

    def _probe(self) -> None:
        """Has Redis checked in the background."""
        with self._lock:
            if self._probing_process == os.getpid():
                return
            self._probing_process = os.getpid()
        try:
            threading.Thread(target=self._probe_until_working, name="mycache-breaker", daemon=True).start()
        except RuntimeError:
            # The process is out of threads, or is exiting. The next read tries again.
            self._probing_process = None

    def _probe_until_working(self) -> None:
        while True:
            failures, had_problem = self._failures, self._problem is not None
            self._check(had_problem)
            with self._lock:
                if self._failures == failures:
                    self._problem, self._probing_process = None, None
                    break
            time.sleep(_PAUSE)
        if had_problem:
            logger.info("mycache is back")

    def _check(self, must_sync: bool) -> None:
        start = time.monotonic()
        try:
            if must_sync:
                if not self._allows_syncs:
                    self._sync()
                    self._allows_syncs = True
                self._sync()
            if all(self._is_ping_slow() for _ in range(3)):
                self.fail(f"Redis takes over {SLOW * 1000:.0f} ms to answer", stop_syncs=False)
        except Exception as error:
            # If this thread died, reads would never return to the cache.
            self.fail_since(start, str(error))

    def _is_ping_slow(self) -> bool:
        start = time.monotonic()
        self._ping()
        return time.monotonic() - start > SLOW
