"""The statements that the module has lately failed to answer, so that they cost no round trip each time."""

import time

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_MOST_REMEMBERED = 10_000


class Refusals:
    """The cause may be one value, or a table that is about to be made, so the pause starts short and doubles.

    Threads need no lock: each step is one operation on a dict, and a lost update costs one round trip.
    """

    def __init__(self) -> None:
        # By the statement's hash: the pause, and its end.
        self._pauses: dict[int, tuple[float, float]] = {}

    def __contains__(self, sql: str) -> bool:
        pause = self._pauses.get(hash(sql))
        return pause is not None and time.monotonic() < pause[1]

    def add(self, sql: str) -> None:
        if sql in self:
            return
        if len(self._pauses) >= _MOST_REMEMBERED:
            self._pauses.clear()
        last = self._pauses.get(hash(sql))
        length = min(2 * last[0], _LONGEST_PAUSE) if last else _FIRST_PAUSE
        self._pauses[hash(sql)] = (length, time.monotonic() + length)

    def discard(self, sql: str) -> None:
        self._pauses.pop(hash(sql), None)
