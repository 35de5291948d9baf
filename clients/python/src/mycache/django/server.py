"""Sends commands to the Redis that `MYCACHE_URL` names: one server, Sentinel's primary, or a cluster."""

from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionError, Redis, RedisCluster, Sentinel
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from mycache.django.direct import DirectConnections


class Server:
    """It connects on first use. Every failure is a `RedisError`."""

    def __init__(self, url: str, timeout: float) -> None:
        """Raises `ValueError` if the URL is malformed."""
        self._url = url
        self._options: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "max_connections": 2**31,
        }
        has_sentinels = urlsplit(url).scheme.endswith("+sentinel")
        self._node = _through_sentinels(url, self._options) if has_sentinels else Redis.from_url(url, **self._options)
        try:
            self._node.connection_pool.make_connection()
        except TypeError as error:
            raise ValueError(f"redis-py does not know one of its options: {error}") from error
        if self._node.get_encoder().decode_responses:
            raise ValueError("decode_responses would damage binary values")
        if str(self._node.get_connection_kwargs()["protocol"]) != "2":
            raise ValueError("the backend speaks only protocol 2")
        self._client: Any = None
        self._direct = DirectConnections(self._node.connection_pool)

    def ask(self, command: bytes, key: bytes, *arguments: bytes) -> Any:
        """Asks the primary that has the key."""
        try:
            client = self._client or self._connect()
            if client is self._node:
                return self._direct.ask(command, key, *arguments)
            node = client.get_node_from_key(key)
            return client.execute_command(command.decode(), key, *arguments, target_nodes=node)
        except RedisClusterException as error:
            raise ConnectionError(str(error)) from error

    def ask_all(self, command: bytes) -> list[Any]:
        """Asks every primary."""
        try:
            client = self._client or self._connect()
            if client is self._node:
                return [self._direct.ask(command)]
            # A primary that is new since a failover or a reshard must not be left out.
            client.nodes_manager.initialize()
            return [client.execute_command(command.decode(), target_nodes=node) for node in client.get_primaries()]
        except RedisClusterException as error:
            raise ConnectionError(str(error)) from error

    def _connect(self) -> Any:
        is_cluster = b"cluster" in self._direct.ask(b"HELLO")
        self._client = RedisCluster.from_url(self._url, **self._options) if is_cluster else self._node
        return self._client


def _through_sentinels(url: str, options: dict[str, Any]) -> Any:
    """Takes `redis+sentinel://[user:password@]host:port[,host:port...]/name`. The login is for the primary."""
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    name = parts.path.strip("/")
    if not name or "/" in name:
        raise ValueError("a Sentinel URL ends in the primary's name, as in redis+sentinel://host:26379/main")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    own: dict[str, Any] = parse_url(f"redis://{login}{at}?{parts.query}")
    shared: dict[str, Any] = options | {"ssl": parts.scheme.startswith("rediss")}
    shared |= {option: value for option, value in own.items() if option.startswith(("ssl_", "socket_"))}
    sentinels = Sentinel(
        [(address.hostname or "localhost", address.port or 26379) for address in addresses],
        sentinel_kwargs=shared | {"password": own.pop("sentinel_password", None)},
    )
    return sentinels.master_for(name, **shared | own)
