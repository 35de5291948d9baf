"""Redis servers with the module, in front of the MySQL that tests/shell/python has started."""

import contextlib
import itertools
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import MySQLdb
import redis

CATALOG = """
[table.items]
write = "through"
[table.lines]
write = "through"
[table.kinds]
write = "through"
[table.prices]
write = "through"
[table.views]
write = "behind"
[query.items_of]
sql = "SELECT id FROM items WHERE owner = ? ORDER BY id"
[query.labelled]
sql = "SELECT * FROM `lines` WHERE label = ?"
[query.item_count]
sql = "SELECT COUNT(*) AS n FROM items"
"""


def wait_for(condition):
    deadline = time.monotonic() + 90
    while True:
        try:
            if outcome := condition():
                return outcome
        except (redis.RedisError, redis.RedisClusterException):
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


# Below the ports that the kernel hands out, and above those of scripts/servers.sh.
PORTS = itertools.count(30000 + os.getpid() % 20 * 100)


def free_port():
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Database:
    def __init__(self, name="py"):
        self.connection = MySQLdb.connect(
            unix_socket=os.environ["MYSQL_SOCKET"], user="root", database=name, charset="utf8mb4", autocommit=True
        )

    def __call__(self, statement, parameters=None):
        with self.connection.cursor(MySQLdb.cursors.DictCursor) as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())


class Server:
    def __init__(self, *lines, options=()):
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp())
        (self.directory / "catalog.toml").write_text(CATALOG)
        config = self.directory / "redis.conf"
        config.write_text("\n".join(["bind 127.0.0.1", f"port {self.port}", "logfile log", *lines]))
        # Debian's redis-tools holds the server as redis-check-rdb, and the program acts on the name it is run by.
        program = os.environ.get("MYCACHE_REDIS_SERVER", "redis-check-rdb")
        self.process = subprocess.Popen(["redis-server", config, *options], executable=program, cwd=self.directory)
        self.admin = redis.Redis(
            "127.0.0.1", self.port, protocol=2, retry=None, decode_responses=True, socket_timeout=60
        )
        self.run = self.admin.execute_command
        wait_for(self.admin.ping)

    def stop(self):
        self.admin.close()
        self.process.kill()
        self.process.wait()

    def calls(self, command):
        return self.admin.info("commandstats").get(f"cmdstat_mycache.{command}", {}).get("calls", 0)

    def blocked(self):
        return [client["id"] for client in self.admin.client_list() if "b" in client["flags"]]


def with_module(*lines):
    return Server(
        f"loadmodule {os.environ['MYCACHE_MODULE']}",
        f"mycache.url mysql://cache:secret@127.0.0.1:{os.environ['MYSQL_PORT']}/py",
        "mycache.catalog catalog.toml",
        "mycache.sql yes",
        "mycache.timeout-ms 30000",
        'save ""',
        "appendonly yes",
        "appendfsync no",
        "repl-diskless-sync-delay 0",
        *lines,
    )


def cluster(replicas=0):
    """Two primaries, and then the replicas of the second."""
    buses = [free_port() for _ in range(2 + replicas)]
    nodes = [with_module("cluster-enabled yes", f"cluster-port {bus}", "cluster-node-timeout 60000") for bus in buses]
    nodes[0].run("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
    nodes[1].run("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
    for index, node in enumerate(nodes):
        node.id = node.run("CLUSTER", "MYID")
        node.run("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
    for index, node in enumerate(nodes):
        for other, bus in zip(nodes[:index], buses, strict=False):
            node.run("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
    for node in nodes[2:]:
        wait_for(lambda node=node: node.run("CLUSTER", "REPLICATE", nodes[1].id))
    wait_for(lambda: all("cluster_state:ok" in node.run("CLUSTER", "INFO") for node in nodes))
    return nodes


def sentinel(primary):
    return Server(f"sentinel monitor main 127.0.0.1 {primary.port} 1", options=["--sentinel"])
