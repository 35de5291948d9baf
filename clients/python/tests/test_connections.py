"""Lost connections, moving slots, failovers, threads and forks."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
import servers
from clients import Asynchronous, Synchronous
from redis.backoff import NoBackoff
from redis.cache import CacheConfig
from redis.cluster import LoadBalancingStrategy
from redis.crc import key_slot
from servers import wait_for

from mycache import MycacheError


def kill_blocked(primaries):
    node, (client,) = wait_for(lambda: next(((node, ids) for node in primaries if (ids := node.blocked())), None))
    node.admin.client_kill_filter(_id=client)


def test_a_write_is_never_sent_again(twin, connect, topology, db, lock):
    retry = (redis.asyncio.retry.Retry if twin is Asynchronous else redis.retry.Retry)(NoBackoff(), 5)
    cache = connect(*topology[:2], retry=retry)
    lock("BEGIN")
    lock("SELECT * FROM items WHERE id = 4 FOR UPDATE")
    with ThreadPoolExecutor() as pool:
        write = pool.submit(cache.increment, "items", 4, "owner")
        kill_blocked(topology[2])
        # Another try would wait for the lock.
        assert isinstance(write.exception(60), redis.ConnectionError)


def test_a_write_that_times_out_is_not_sent_again(twin, lock, cleanup):
    # Nothing else connects to this server.
    server = servers.with_module()
    cleanup.callback(server.stop)
    cache = cleanup.enter_context(closing(twin("standalone", server.port, socket_timeout=0.5)))
    wait_for(lambda: cache.get("items", 4))
    lock("BEGIN")
    lock("SELECT * FROM items WHERE id = 4 FOR UPDATE")
    before = server.admin.info("stats")["total_connections_received"]
    with pytest.raises(redis.TimeoutError):
        cache.increment("items", 4, "owner")
    assert server.admin.info("stats")["total_connections_received"] == before


def test_a_read_whose_connection_breaks_is_sent_again(connect, topology, lock):
    cache = connect(*topology[:2])
    lock("LOCK TABLES slow WRITE")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(cache.get, "slow", 1, fresh=True)
        kill_blocked(topology[2])
        lock("UNLOCK TABLES")
        assert read.result() is None


def test_a_write_gets_a_new_connection_for_one_that_was_closed_while_idle(connect, topology):
    cache = connect(*topology[:2])
    for node in topology[2]:
        node.admin.client_kill_filter(_type="normal", skipme=True)
    # Once a call has been answered, the event loop has seen the connections close.
    cache.get("items", 1)
    assert [cache.increment("items", id, "owner") for id in range(1, 4)] == [2, 3, 4]


def test_each_read_gets_the_error_when_redis_is_down(twin):
    server = servers.Server()
    server.stop()
    cache = twin("standalone", server.port, retry=None)
    assert [type(error) for error in cache.together([("get", "items", 1)] * 2)] == [redis.ConnectionError] * 2


def test_a_client_side_cache_never_answers_for_the_module(db, server, cleanup):
    if int(server.admin.info()["redis_version"].split(".")[0]) < 8:
        pytest.skip("redis-py's client-side cache needs a later Redis")
    cache = cleanup.enter_context(
        closing(Synchronous("standalone", server.port, protocol=3, cache_config=CacheConfig()))
    )
    cache.sync()
    pool = cache.client.connection_pool
    assert cache.client.get("later") is None
    # Another connection caches the key that this one found absent.
    first = pool.get_connection()
    server.admin.set("later", "a value")
    cleanup.callback(server.admin.delete, "later")
    assert cache.client.get("later") == b"a value"
    pool.release(first)
    assert [cache.get("items", id)["id"] for id in (1, 2)] == [1, 2]


def slot_of(id):
    return key_slot(b"%d" % id)


def move(slots, source, target):
    for slot in slots:
        for key in source.run("CLUSTER", "GETKEYSINSLOT", slot, 1000):
            source.admin.delete(key)
        for node in (target, source):
            node.run("CLUSTER", "SETSLOT", slot, "NODE", target.id)
    target.run("CLUSTER", "BUMPEPOCH")


def owners(node):
    return {(start, end, port) for start, end, (_, port, *_), *_ in node.run("CLUSTER", "SLOTS")}


def epoch(node):
    return re.search(r"cluster_current_epoch:(\d+)", node.run("CLUSTER", "INFO"))[1]


@pytest.fixture
def own_cluster(db, cleanup):
    nodes = servers.cluster(replicas=1)
    for node in nodes:
        cleanup.callback(node.stop)
    return nodes


def test_calls_follow_slots_that_move_and_a_replica_that_takes_over(own_cluster, db, cleanup):
    first, second, replica = own_cluster
    ids = [id for id in range(1, 41) if slot_of(id) < 8192]
    reads = [("get", "items", id) for id in range(1, 41)]

    def twins():
        made = [twin("cluster", first.port) for twin in (Synchronous, Asynchronous)]
        for cache in made:
            cleanup.callback(cache.close)
            cache.sync()
        return made

    migrating = twins()
    second.run("CLUSTER", "SETSLOT", slot_of(ids[0]), "IMPORTING", first.id)
    first.run("CLUSTER", "SETSLOT", slot_of(ids[0]), "MIGRATING", second.id)
    for cache in migrating:
        assert cache.update("items", ids[0], {"name": "asked"})
        assert cache.get("items", ids[0], fresh=True)["name"] == "asked"

    batching, writing = twins(), twins()
    move(map(slot_of, ids[:5]), first, second)
    for cache in batching:
        assert [row["id"] for row in cache.together(reads)] == list(range(1, 41))
    assert [cache.increment("items", ids[1], "price") for cache in writing] == [2.5, 3.5]

    syncing, reading = twins(), twins()
    wait_for(lambda: replica.admin.info("replication")["master_link_status"] == "up")
    wait_for(lambda: owners(first) == owners(second) == owners(replica))
    wait_for(lambda: len({epoch(node) for node in own_cluster}) == 1)
    second.stop()
    replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_for(lambda: {port for _, _, port in owners(first)} == {first.port, replica.port})
    for count, cache in enumerate(syncing, 1):
        wait_for(lambda cache=cache: cache.sync() is None)
        assert replica.calls("sync") >= count
    for cache in reading:
        wait_for(lambda cache=cache: all(isinstance(row, dict) for row in cache.together(reads)))


def test_a_moved_slot_leaves_a_waiting_write_alone(twin, db, lock, cleanup):
    first, second = nodes = servers.cluster()
    for node in nodes:
        cleanup.callback(node.stop)
    cache = cleanup.enter_context(closing(twin("cluster", first.port)))
    cache.sync()
    locked, *moved = [id for id in range(1, 41) if slot_of(id) < 8192]

    def reads_avoid_the_former_owner():
        before = first.calls("batch")
        assert [row["id"] for row in cache.together([("get", "items", id) for id in moved])] == moved
        return first.calls("batch") == before

    lock("BEGIN")
    lock("SELECT * FROM items WHERE id = %s FOR UPDATE", [locked])
    with ThreadPoolExecutor() as pool:
        write = pool.submit(cache.increment, "items", locked, "price")
        try:
            wait_for(first.blocked)
            move(map(slot_of, moved), first, second)
            wait_for(reads_avoid_the_former_owner)
        finally:
            lock("COMMIT")
        assert write.result() == 2.5


def test_calls_leave_a_primary_that_has_become_a_replica(own_cluster, cleanup):
    first, second, replica = own_cluster
    ids = (id for id in range(100, 200) if slot_of(id) >= 8192)

    def twins(**options):
        made = [twin("cluster", first.port, **options) for twin in (Synchronous, Asynchronous)]
        for cache in made:
            cleanup.callback(cache.close)
            cache.sync()
        return made

    # Neither gets a redirect: an INSERT has none, and the former primary answers a client that reads from replicas.
    inserting, syncing = twins(), twins(load_balancing_strategy=LoadBalancingStrategy.ROUND_ROBIN)
    wait_for(lambda: replica.admin.info("replication")["master_link_status"] == "up")
    wait_for(lambda: len({epoch(node) for node in own_cluster}) == 1)
    replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_for(lambda: second.admin.info("replication").get("master_link_status") == "up")
    wait_for(lambda: owners(first) == owners(second) == owners(replica))
    for cache in inserting:
        with pytest.raises(MycacheError, match="^READONLY "):
            cache.insert("items", {"id": (id := next(ids))})
        assert cache.insert("items", {"id": id}) == id
    for count, cache in enumerate(syncing, 1):
        cache.sync()
        assert cache.get("items", id)["id"] == id
        assert replica.calls("get") == count


def test_calls_follow_a_sentinel_failover(db, cleanup):
    primary = servers.with_module()
    cleanup.callback(primary.stop)
    replica = servers.with_module(f"replicaof 127.0.0.1 {primary.port}")
    cleanup.callback(replica.stop)
    wait_for(lambda: replica.admin.info("replication")["master_link_status"] == "up")
    sentinel = servers.sentinel(primary)
    cleanup.callback(sentinel.stop)
    caches = [twin("sentinel", sentinel.port) for twin in (Synchronous, Asynchronous)]
    for cache in caches:
        cleanup.callback(cache.close)
        assert cache.get("items", 4)["owner"] == 0

    def has_failed_over():
        if redis.Sentinel([("127.0.0.1", sentinel.port)]).discover_master("main")[1] == replica.port:
            return True
        # Sentinel refuses while it has no good replica or is already at work, and may give a failover up.
        sentinel.run("SENTINEL", "FAILOVER", "main")
        return False

    wait_for(has_failed_over)
    primary.stop()
    for count, cache in enumerate(caches, 1):
        assert cache.get("items", 1)["id"] == 1
        assert cache.increment("items", 4, "owner") == count


def read_own_row(cache, id):
    return all(cache.get("items", id)["id"] == id for _ in range(100))


def test_threads_share_a_client(db, topology):
    cache = Synchronous(topology[0], topology[1].port)
    cache.sync()
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(read_own_row, [cache] * 8, range(1, 9)))


def test_a_forked_process_shares_a_client(db, topology):
    cache = Synchronous(topology[0], topology[1].port)
    cache.sync()
    child = os.fork()
    if child == 0:
        try:
            os._exit(0 if read_own_row(cache, 1) else 1)
        finally:
            os._exit(1)
    assert read_own_row(cache, 2)
    assert os.waitpid(child, 0)[1] == 0
