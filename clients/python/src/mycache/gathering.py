"""Gathers the reads that tasks make in one tick of the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from mycache.calls import Call
from mycache.router import Read

T = TypeVar("T")
Sender = Callable[[list[Read]], Awaitable[None]]
Waiter = tuple[Call[Any], asyncio.Future[Any]]


class Gatherer:
    """Each batch has a connection to itself, so a slow miss holds up no later read.

    Once `most_batches` are under way, later reads wait for one of them to end. Meanwhile `send_for_hits`, which never
    waits for MySQL, answers those that are cached.
    """

    def __init__(self, send: Sender, send_for_hits: Sender, most_batches: int) -> None:
        self._batches = _Lane(send, most_batches)
        self._hits = _Lane(send_for_hits, 1, leftovers=self._batches)

    def add(self, call: Call[T]) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        (self._hits if self._batches.is_full() else self._batches).add((call, future))
        return future


class _Lane:
    """Sends a limited number of batches at a time. A batch takes reads until it is sent."""

    def __init__(self, send: Sender, most_batches: int, leftovers: "_Lane | None" = None) -> None:
        self._send = send
        self._turns = asyncio.Semaphore(most_batches)
        self._leftovers = leftovers
        self._open: list[Waiter] | None = None
        # The event loop holds only weak references to tasks.
        self._tasks: set[asyncio.Task[None]] = set()

    def is_full(self) -> bool:
        return self._turns.locked()

    def add(self, waiter: Waiter) -> None:
        if self._open is None:
            self._open = []
            # Unlike `create_task`, this never starts the task at once, so the rest of the tick can join the batch.
            task = asyncio.Task(self._serve(self._open))
            task.add_done_callback(partial(self._finish, self._open))
            self._tasks.add(task)
        self._open.append(waiter)

    async def _serve(self, batch: list[Waiter]) -> None:
        async with self._turns:
            self._open = None
            reads = [Read(call, partial(_answer, future)) for call, future in batch if not future.done()]
            if reads:
                await self._send(reads)

    def _finish(self, batch: list[Waiter], task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if self._open is batch:
            self._open = None
        error = None if task.cancelled() else task.exception()
        for call, future in batch:
            if future.done():
                continue
            if error is not None:
                future.set_exception(error)
            elif self._leftovers is None or task.cancelled():
                future.cancel()
            else:
                self._leftovers.add((call, future))


def _answer(future: asyncio.Future[Any], outcome: Any) -> None:
    if future.done():
        # Its task has been cancelled.
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
