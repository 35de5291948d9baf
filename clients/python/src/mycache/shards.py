"""Which node of a cluster has which slot. Outside a cluster, every node is None.

The map is that of the application's client. redis-py 7.0 closes every connection when it reads the map again, even
those that wait for a write. So that is asked for only when the primaries may have changed, and the slots that have
moved between them are noted here.
"""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from redis import exceptions
from redis.cluster import PRIMARY
from redis.crc import key_slot

from mycache.steps import Node, Refresh, Steps

if TYPE_CHECKING:
    from redis.asyncio.cluster import RedisCluster as AsyncRedisCluster
    from redis.cluster import RedisCluster

# In seconds. A dead node makes many calls ask for a refresh at once.
_REFRESH_PACE = 0.2


class Shards:
    def __init__(self, cluster: "RedisCluster | AsyncRedisCluster | None") -> None:
        self._cluster = cluster
        self._next_refresh = 0.0
        # The name of the node that each slot has moved to.
        self._moved: dict[int, str] = {}

    @property
    def is_cluster(self) -> bool:
        return self._cluster is not None

    def owner(self, route: bytes) -> Node:
        if self._cluster is None:
            return None
        name = self._moved.get(key_slot(route)) if self._moved else None
        if name is not None and (node := self._cluster.get_node(node_name=name)) is not None:
            return node
        try:
            return self._cluster.get_node_from_key(route)  # type: ignore[arg-type]  # It takes bytes too.
        except exceptions.SlotNotCoveredError:
            return self._cluster.get_random_node()

    def follow(self, redirect: exceptions.AskError) -> Steps[Node]:
        """Gives the node that a MOVED or an ASK names, or None if the client cannot find it."""
        if self._cluster is None:
            return None
        node = yield from self._primary_at(redirect.host, redirect.port)
        if node is not None and isinstance(redirect, exceptions.MovedError):
            self._moved[redirect.slot_id] = node.name
        return node

    def primaries(self, ranges: list[Any]) -> Steps[list[Node]]:
        """Takes the reply to CLUSTER SLOTS."""
        nodes = []
        for host, port in {(host, port) for _, _, (host, port, *_), *_ in ranges}:
            node = yield from self._primary_at((host or b"").decode(), port)
            if node is None:
                raise exceptions.ConnectionError(f"the cluster's client does not know the primary on port {port}")
            nodes.append(node)
        return nodes

    def suspect_failover(self) -> Steps[None]:
        if self._cluster is not None and time.monotonic() >= self._next_refresh:
            yield from self._refresh()

    def _primary_at(self, host: str, port: int) -> Steps[Node]:
        assert self._cluster is not None
        # An empty host stands for the one by which the client reaches the cluster.
        address = self._cluster.nodes_manager.remap_host_port(host or self.owner(b"").host, port)
        node = self._cluster.get_node(*address)
        if node is None:
            yield from self._refresh()
        elif node.server_type != PRIMARY:
            yield from self.suspect_failover()
        return self._cluster.get_node(*address)

    def _refresh(self) -> Steps[None]:
        self._next_refresh = time.monotonic() + _REFRESH_PACE
        # The error that led here says more than this one would.
        with suppress(exceptions.RedisError, exceptions.RedisClusterException):
            yield Refresh()
            self._moved.clear()
