"""Decides what is sent to which node, and what follows each reply."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from redis import exceptions

from mycache.calls import Call
from mycache.errors import from_reply
from mycache.shards import Shards
from mycache.steps import Node, Send, Steps

T = TypeVar("T")

# The module's limit for one BATCH.
_MOST_READS = 10_000
# How the error of a read ends whose rows did not fit into its batch.
_TOO_LARGE = "ask for fewer at a time"
_MOST_TRIES = 5


@dataclass(slots=True)
class Read:
    """A read in a batch. It is answered with its result, or with an exception."""

    call: Call[Any]
    answer: Callable[[Any], None]


class Router:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        # Tables, each with a number of values that is known to make a whole id.
        self._whole_ids: set[tuple[bytes, int]] = set()

    def write(self, call: Call[T]) -> Steps[T]:
        return call.convert((yield from self._send(_command(call.words), call.route, is_repeatable=False)))

    def read(self, call: Call[T]) -> Steps[T]:
        reply = yield from self._send(_command(call.words), call.route)
        if reply is None:
            yield from self._check_id(call)
        return call.convert(reply)

    def broadcast(self, name: bytes) -> Steps[None]:
        """Sends a command to every primary."""
        nodes = [None]
        if self._shards.is_cluster:
            # No redirect would tell of a primary that the client does not know yet.
            nodes = yield from self._shards.primaries((yield from self._send([b"CLUSTER", b"SLOTS"], b"")))
        for node in nodes:
            yield from self._send(_command([name]), None, node)

    def by_node(self, reads: list[Read]) -> list[list[Read]]:
        if not self._shards.is_cluster:
            return [reads]
        groups: dict[str, list[Read]] = {}
        for read in reads:
            groups.setdefault(self._shards.owner(read.call.route).name, []).append(read)
        return list(groups.values())

    def batch(self, reads: list[Read]) -> Steps[None]:
        """Answers each of one node's reads."""
        while len(reads) > 1:
            sent, reads = reads[:_MOST_READS], reads[_MOST_READS:]
            node = self._shards.owner(sent[0].call.route)
            left = yield from self._one_batch(sent)
            if len(left) == len(sent) and self._shards.owner(sent[0].call.route) == node:
                # Alone, a read follows redirects, and has no limit on its size.
                yield from self._one_by_one(left)
            else:
                for group in self.by_node(left):
                    yield from self.batch(group)
        yield from self._one_by_one(reads)

    def hits(self, reads: list[Read]) -> Steps[None]:
        """Answers those of one node's reads that are cached. Inside MULTI, the module does not wait for the others."""
        reads = reads[:_MOST_READS]
        # The reads that are left get their errors from `batch`.
        with suppress(exceptions.RedisError):
            node = self._shards.owner(reads[0].call.route)
            (replies,) = yield Send(node, [[b"MULTI"], _batch(reads), [b"EXEC"]])
            for read, reply in zip(reads, replies if isinstance(replies, list) else [], strict=False):
                if not isinstance(reply, Exception):
                    yield from self._answer(read, reply)

    def _one_batch(self, reads: list[Read]) -> Steps[list[Read]]:
        """Gives the reads that have to be sent again."""
        try:
            replies = yield from self._send(_batch(reads), reads[0].call.route)
        except Exception as error:
            for read in reads:
                read.answer(error)
            return []
        left = []
        for read, reply in zip(reads, replies, strict=True):
            if isinstance(reply, exceptions.MovedError) and self._shards.is_cluster:
                yield from self._shards.follow(reply)
                left.append(read)
            elif isinstance(reply, exceptions.ResponseError) and str(reply).endswith(_TOO_LARGE):
                left.append(read)
            else:
                yield from self._answer(read, reply)
        return left

    def _one_by_one(self, reads: list[Read]) -> Steps[None]:
        for read in reads:
            try:
                outcome = yield from self.read(read.call)
            except Exception as error:
                outcome = error
            read.answer(outcome)

    def _answer(self, read: Read, reply: Any) -> Steps[None]:
        try:
            if reply is None:
                yield from self._check_id(read.call)
            outcome = from_reply(reply) if isinstance(reply, exceptions.RedisError) else read.call.convert(reply)
        except Exception as error:
            outcome = error
        read.answer(outcome)

    def _check_id(self, get: Call[Any]) -> Steps[None]:
        """The module may have taken an option for the last part of a short id. Without options, it refuses the id."""
        assert get.id_length is not None
        kind = get.words[1], get.id_length
        if kind not in self._whole_ids:
            yield from self._send(_command(get.words[: 2 + get.id_length]), get.route)
            self._whole_ids.add(kind)

    def _send(
        self, command: list[bytes], route: bytes | None, node: Node = None, *, is_repeatable: bool = True
    ) -> Steps[Any]:
        """Sends to the owner of `route`, or without one to `node`.

        redis-py's retries play no part once the command is on its way, because they would repeat a write.
        """
        step = Send(node if route is None else self._shards.owner(route), [command])
        tries, has_failed = 0, False
        while True:
            tries += 1
            try:
                return (yield step)
            except exceptions.AskError as redirect:
                target = yield from self._shards.follow(redirect)
                if target is None or tries >= _MOST_TRIES:
                    raise from_reply(redirect) from None
                # MovedError is a kind of AskError.
                is_moved = isinstance(redirect, exceptions.MovedError)
                step = Send(target, [command] if is_moved else [[b"ASKING"], command])
            except (exceptions.ResponseError, exceptions.BusyLoadingError) as error:
                if isinstance(error, exceptions.ReadOnlyError):
                    # No redirect answers an INSERT, so only this shows that its node has become a replica.
                    yield from self._shards.suspect_failover()
                raise from_reply(error) from None
            except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
                yield from self._shards.suspect_failover()
                owner = node if route is None else self._shards.owner(route)
                # redis-py has already tried to connect as often as its settings say.
                may_repeat = is_repeatable and isinstance(error, exceptions.ConnectionError)
                if has_failed or not (may_repeat if step.has_connected else owner != step.node):
                    raise
                step, has_failed = Send(owner, [command]), True


def _command(words: list[bytes]) -> list[bytes]:
    return [b"MYCACHE." + words[0], *words[1:]]


def _batch(reads: Sequence[Read]) -> list[bytes]:
    command = [b"MYCACHE.BATCH"]
    for read in reads:
        command.append(b"%d" % len(read.call.words))
        command += read.call.words
    return command
