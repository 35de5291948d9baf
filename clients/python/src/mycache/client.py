"""The client for synchronous code."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from redis import Redis, RedisCluster

from mycache import calls
from mycache.calls import Call
from mycache.router import Read, Router
from mycache.shards import Shards
from mycache.steps import Refresh, Send, Steps

P = ParamSpec("P")
T = TypeVar("T")


def _read(make: Callable[P, Call[T]]) -> Callable[Concatenate["Mycache", P], T]:
    def method(self: "Mycache", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(self._router.read(make(*args, **kwargs)))

    return calls.described_like(make, method)


def _write(make: Callable[P, Call[T]]) -> Callable[Concatenate["Mycache", P], T]:
    def method(self: "Mycache", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(self._router.write(make(*args, **kwargs)))

    return calls.described_like(make, method)


def _batched(make: Callable[P, Call[T]]) -> Callable[Concatenate["Batch", P], "Pending[T]"]:
    def method(self: "Batch", /, *args: P.args, **kwargs: P.kwargs) -> "Pending[T]":
        return self._add(make(*args, **kwargs))

    return calls.described_like(make, method)


class Mycache:
    """Calls the module on connections from the client's pool, so threads and forked processes may share it."""

    def __init__(self, client: Redis | RedisCluster) -> None:
        if not isinstance(client, Redis | RedisCluster):
            raise TypeError(
                f"expected a redis.Redis or redis.RedisCluster, not {type(client)}; "
                "a Sentinel gives one with master_for(), and mycache.asyncio takes those of redis.asyncio"
            )
        self._client = client
        self._router = Router(Shards(client if isinstance(client, RedisCluster) else None))

    get = _read(calls.get)
    find = _read(calls.find)
    query = _read(calls.query)
    sql = _read(calls.sql)
    insert = _write(calls.insert)
    update = _write(calls.update)
    increment = _write(calls.increment)
    delete = _write(calls.delete)

    def batch(self) -> "Batch":
        """Gathers reads, to send them in one round trip and have their misses fetched together."""
        return Batch(self._send_reads)

    def sync(self) -> None:
        """Returns once reads show everything that MySQL had committed before the call."""
        self._run(self._router.broadcast(b"SYNC"))

    def drain(self) -> None:
        """Returns once every write that was queued before the call has been applied or rejected."""
        self._run(self._router.broadcast(b"DRAIN"))

    def _send_reads(self, reads: list[Read]) -> None:
        for group in self._router.by_node(reads):
            self._run(self._router.batch(group))

    def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    reply = self._refresh() if isinstance(step, Refresh) else self._send(step)
                except Exception as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as stop:
            return cast(T, stop.value)

    def _refresh(self) -> Any:
        assert isinstance(self._client, RedisCluster)
        self._client.nodes_manager.initialize()

    def _send(self, step: Send) -> Any:
        client = self._client
        pool = (client if isinstance(client, Redis) else client.get_redis_connection(step.node)).connection_pool
        connection = pool.get_connection()
        step.has_connected = True
        try:
            # With client-side caching, redis-py 7.0 can answer a packed command with the value of an earlier GET's key.
            for index, command in enumerate(step.commands):
                connection.send_command(*command, check_health=index == 0)
            for _ in step.commands:
                reply = connection.read_response(disable_decoding=True)
            return reply
        except BaseException as error:
            if step.may_leave_replies(error):
                connection.disconnect()
            raise
        finally:
            pool.release(connection)


class Batch:
    """Reads that are sent together: at the end of a `with` block, or when the first of their results is asked for."""

    def __init__(self, send: Callable[[list[Read]], None]) -> None:
        self._send = send
        self._unsent: list[Read] = []

    get = _batched(calls.get)
    find = _batched(calls.find)
    query = _batched(calls.query)
    sql = _batched(calls.sql)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._flush()

    def _add(self, call: Call[T]) -> "Pending[T]":
        pending: Pending[T] = Pending(self._flush)
        self._unsent.append(Read(call, pending._answer))
        return pending

    def _flush(self) -> None:
        # If this is interrupted, the reads stay, and go again when a result is asked for.
        self._send(self._unsent)
        self._unsent = []


class Pending(Generic[T]):
    """A read in a batch."""

    __slots__ = ("_flush", "_outcome")
    _outcome: T | Exception

    def __init__(self, flush: Callable[[], None]) -> None:
        self._flush: Callable[[], None] | None = flush

    def result(self) -> T:
        """Gives the read's result, or raises its error."""
        if self._flush is not None:
            self._flush()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _answer(self, outcome: T | Exception) -> None:
        self._outcome, self._flush = outcome, None
