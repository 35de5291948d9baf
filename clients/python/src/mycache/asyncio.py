"""The client for asyncio, which sends the reads of one tick of the event loop as one BATCH."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from redis.asyncio import Connection, ConnectionPool, Redis, RedisCluster

from mycache import calls
from mycache.calls import Call
from mycache.gathering import Gatherer
from mycache.router import Read, Router
from mycache.shards import Shards
from mycache.steps import Node, Refresh, Send, Steps

__all__ = ["Mycache"]

P = ParamSpec("P")
T = TypeVar("T")

# What counts as the size of a larger pool. Some have no real limit.
_MOST_CONNECTIONS = 100


def _read(make: Callable[P, Call[T]]) -> Callable[Concatenate["Mycache", P], Coroutine[Any, Any, T]]:
    async def method(self: "Mycache", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._gatherer.add(make(*args, **kwargs))

    return calls.described_like(make, method)


def _write(make: Callable[P, Call[T]]) -> Callable[Concatenate["Mycache", P], Coroutine[Any, Any, T]]:
    async def method(self: "Mycache", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run_in_turn(self._router.write(make(*args, **kwargs)))

    return calls.described_like(make, method)


class Mycache:
    """Calls the module on connections from the client's pool, and leaves a quarter of them to the application."""

    def __init__(self, client: Redis | RedisCluster) -> None:
        if not isinstance(client, Redis | RedisCluster):
            raise TypeError(
                f"expected a Redis or RedisCluster of redis.asyncio, not {type(client)}; "
                "a Sentinel gives one with master_for(), and mycache.Mycache takes the synchronous ones"
            )
        self._client = client
        if isinstance(client, RedisCluster):
            self._router, size = Router(Shards(client)), client.connection_kwargs["max_connections"]
        else:
            self._router, size = Router(Shards(None)), client.connection_pool.max_connections
        quarter = max(1, min(size, _MOST_CONNECTIONS) // 4)
        self._write_turns = asyncio.Semaphore(quarter)
        # The gatherer takes one more connection for hits.
        self._gatherer = Gatherer(
            send=lambda reads: self._send_reads(self._router.batch, reads),
            send_for_hits=lambda reads: self._send_reads(self._router.hits, reads),
            most_batches=2 * quarter - 1,
        )

    get = _read(calls.get)
    find = _read(calls.find)
    query = _read(calls.query)
    sql = _read(calls.sql)
    insert = _write(calls.insert)
    update = _write(calls.update)
    increment = _write(calls.increment)
    delete = _write(calls.delete)

    async def sync(self) -> None:
        """Returns once reads show everything that MySQL had committed before the call."""
        await self._run_in_turn(self._router.broadcast(b"SYNC"))

    async def drain(self) -> None:
        """Returns once every write that was queued before the call has been applied or rejected."""
        await self._run_in_turn(self._router.broadcast(b"DRAIN"))

    async def _send_reads(self, procedure: Callable[[list[Read]], Steps[None]], reads: list[Read]) -> None:
        if isinstance(self._client, RedisCluster):
            await self._client.initialize()
            await asyncio.gather(*(self._run(procedure(group)) for group in self._router.by_node(reads)))
        else:
            await self._run(procedure(reads))

    async def _run_in_turn(self, steps: Steps[T]) -> T:
        async with self._write_turns:
            if isinstance(self._client, RedisCluster):
                await self._client.initialize()
            return await self._run(steps)

    async def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    reply = await (self._refresh() if isinstance(step, Refresh) else self._send(step))
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as stop:
            return cast(T, stop.value)

    async def _refresh(self) -> None:
        assert isinstance(self._client, RedisCluster)
        await self._client.nodes_manager.initialize()

    async def _send(self, step: Send) -> Any:
        async with self._connection(step.node) as connection:
            step.has_connected = True
            try:
                await connection.send_packed_command(connection.pack_commands(step.commands))
                for _ in step.commands:
                    reply = await connection.read_response(disable_decoding=True)
                return reply
            except BaseException as error:
                if step.may_leave_replies(error):
                    await connection.disconnect(nowait=True)
                raise

    @asynccontextmanager
    async def _connection(self, node: Node) -> AsyncIterator[Connection]:
        if isinstance(self._client, Redis):
            pool = self._client.connection_pool
            connection = await pool.get_connection()
            try:
                yield connection
            finally:
                await pool.release(connection)
        else:
            connection = node.acquire_connection()
            try:
                await _CHECKER.ensure_connection(connection)
                yield connection
            finally:
                node.release(connection)


# A cluster's node hands out connections unchecked. Any pool can connect one, and renew one that the server has closed.
_CHECKER = ConnectionPool()
