from contextlib import ExitStack, closing

import pytest
import servers
from clients import Asynchronous, Synchronous

SCHEMA = """
DROP DATABASE IF EXISTS py;
CREATE DATABASE py CHARACTER SET utf8mb4;
CREATE USER IF NOT EXISTS cache IDENTIFIED BY 'secret';
GRANT ALL ON py.* TO cache;
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cache;
USE py;
CREATE TABLE items (id INT PRIMARY KEY AUTO_INCREMENT, owner INT, name VARCHAR(20), price DECIMAL(8, 2), weight DOUBLE,
    KEY (owner, name));
CREATE TABLE `lines` (item INT, label VARCHAR(20), count INT, PRIMARY KEY (item, label));
CREATE TABLE views (id INT PRIMARY KEY, count INT);
CREATE TABLE prices (amount DECIMAL(4, 2) PRIMARY KEY);
CREATE TABLE slow (id INT PRIMARY KEY);
CREATE TABLE kinds (id INT PRIMARY KEY)
"""


@pytest.fixture(scope="session")
def database():
    db = servers.Database("mysql")
    for statement in SCHEMA.split(";"):
        db(statement)
    db.is_mariadb = "MariaDB" in db("SELECT VERSION() AS v")[0]["v"]
    return db


@pytest.fixture
def db(database):
    """Has the items 1 to 40, and nothing else."""
    for table in ["items", "lines", "views", "slow"]:
        database(f"DELETE FROM `{table}`")
    rows = ", ".join(f"({id}, {id % 4}, 'item {id}', 1.5, 0.25)" for id in range(1, 41))
    database(f"INSERT INTO items VALUES {rows}")
    return database


@pytest.fixture
def lock(db):
    """Runs statements on a connection that ends with the test."""
    locker = servers.Database()
    with closing(locker.connection):
        yield locker


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def server(database):
    server = servers.with_module()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def cluster(database):
    nodes = servers.cluster()
    yield nodes
    for node in nodes:
        node.stop()


@pytest.fixture(scope="session")
def sentinel(server):
    sentinel = servers.sentinel(server)
    yield sentinel
    sentinel.stop()


@pytest.fixture(params=[Synchronous, Asynchronous])
def twin(request):
    return request.param


@pytest.fixture
def connect(twin, db, cleanup):
    def connect(topology, server, **options):
        cache = cleanup.enter_context(closing(twin(topology, server.port, **options)))
        cache.sync()
        return cache

    return connect


@pytest.fixture(params=["standalone", "cluster", "sentinel"])
def topology(request):
    """Its name, the server that a client is given, and the primaries."""
    if request.param == "cluster":
        nodes = request.getfixturevalue("cluster")
        return "cluster", nodes[0], nodes
    server = request.getfixturevalue("server")
    return request.param, request.getfixturevalue("sentinel") if request.param == "sentinel" else server, [server]


@pytest.fixture(params=[(2, False), (2, True), (3, False), (3, True)], ids=str)
def dialect(request):
    return dict(zip(["protocol", "decode_responses"], request.param, strict=True))


@pytest.fixture
def any_cache(connect, topology, dialect):
    return connect(*topology[:2], **dialect)


@pytest.fixture
def cache(connect, server):
    return connect("standalone", server)
