"""Reads that are sent together."""

import asyncio
from contextlib import closing

import pytest
import redis
from clients import Asynchronous, run
from servers import wait_for

from mycache import Mycache


def test_reads_go_out_as_one_batch_for_each_primary(connect, topology):
    cache, primaries = connect(*topology[:2]), topology[2]
    before = [(node.calls("batch"), node.calls("get")) for node in primaries]
    rows = cache.together([("get", "items", id) for id in range(1, 41)])
    assert [row["id"] for row in rows] == list(range(1, 41))
    assert [(node.calls("batch") - 1, node.calls("get")) for node in primaries] == before


def test_a_batch_may_have_more_reads_than_the_module_takes(cache):
    ids = [1 + index % 40 for index in range(10_002)]
    assert [row["id"] for row in cache.together([("get", "items", id) for id in ids])] == ids


def test_a_batch_may_have_more_bytes_than_the_module_takes(db, cache, server, cleanup):
    db("CREATE TABLE IF NOT EXISTS large AS SELECT 1 AS id, REPEAT('x', 1000000) AS body")
    if not db("SHOW INDEX FROM large"):
        db("ALTER TABLE large ADD PRIMARY KEY (id)")
    cache.sync()
    cache.get("large", 1)
    cleanup.callback(server.admin.config_set, "maxmemory", 0)
    server.admin.config_set("maxmemory", server.admin.info("memory")["used_memory"] + 20_000_000)
    before = server.calls("batch")
    assert [len(row["body"]) for row in cache.together([("get", "large", 1)] * 40)] == [1_000_000] * 40
    assert server.calls("batch") > before + 1


def test_a_result_sends_the_reads_so_far(db, server):
    cache = Mycache(redis.Redis("127.0.0.1", server.port))
    cache.sync()
    before = server.calls("batch")
    with cache.batch() as batch:
        first, second = batch.get("items", 1), batch.get("items", 2)
        owner = second.result()["owner"]
        found, counted = batch.find("items", {"owner": owner}), batch.query("item_count")
    assert server.calls("batch") == before + 2
    assert (first.result()["id"], len(found.result()), counted.result()) == (1, 10, [{"n": 40}])
    with cache.batch():
        pass
    assert server.calls("batch") == before + 2


@pytest.fixture
def twin_on(db, cleanup):
    def twin_on(topology, **options):
        twin = cleanup.enter_context(closing(Asynchronous(topology[0], topology[1].port, **options)))
        twin.sync()
        return twin

    return twin_on


async def start_in_ticks_of_their_own(calls):
    tasks = []
    for call in calls:
        tasks.append(asyncio.create_task(call))
        await asyncio.sleep(0.001)
    return tasks


async def results(tasks):
    return await asyncio.gather(*tasks, return_exceptions=True)


def test_a_slow_miss_holds_up_no_later_miss(twin_on, topology, lock):
    twin = twin_on(topology)
    lock("LOCK TABLES slow WRITE")
    slow = run(start_in_ticks_of_their_own([twin.cache.get("slow", 1, fresh=True)]))
    wait_for(lambda: any(node.blocked() for node in topology[2]))
    assert twin.get("items", 1, fresh=True)["id"] == 1
    assert not slow[0].done()
    lock("UNLOCK TABLES")
    assert run(results(slow)) == [None]


def test_more_slow_misses_than_connections_hold_up_neither_hits_nor_the_application(twin_on, topology, lock):
    twin = twin_on(topology, max_connections=8)
    wait_for(lambda: twin.get("items", 1) and any(node.admin.exists("mycache:items:{1}") for node in topology[2][-1:]))
    lock("LOCK TABLES slow WRITE")
    slow = run(start_in_ticks_of_their_own([twin.cache.get("slow", id, fresh=True) for id in range(30)]))
    assert twin.get("items", 1)["id"] == 1
    assert run(twin.client.get("nothing")) is None
    assert not any(task.done() for task in slow)
    lock("UNLOCK TABLES")
    assert run(results(slow)) == [None] * 30


def test_reads_wait_their_turn_if_multi_is_not_allowed(twin_on, server, lock):
    server.run("ACL", "SETUSER", "no-multi", "on", ">secret", "~*", "+@all", "-multi", "-exec")
    twin = twin_on(("standalone", server), max_connections=4, username="no-multi", password="secret")
    lock("LOCK TABLES slow WRITE")
    tasks = run(start_in_ticks_of_their_own([twin.cache.get("slow", 1, fresh=True), twin.cache.get("items", 1)]))
    wait_for(lambda: any(entry["object"] == "multi" for entry in server.admin.acl_log()))
    lock("UNLOCK TABLES")
    slow, item = run(results(tasks))
    assert (slow, item["id"]) == (None, 1)


def test_more_writes_than_connections_take_turns(twin_on, topology):
    twin = twin_on(topology, max_connections=8)
    assert sorted(twin.together([("increment", "items", 4, "owner")] * 50)) == list(range(1, 51))


def test_cancelling_a_task_leaves_the_rest_of_its_batch(twin_on, topology, lock):
    twin = twin_on(topology)

    async def start():
        tasks = [asyncio.create_task(twin.cache.get("slow", id, fresh=True)) for id in range(6)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        return tasks

    async def cancel(task):
        task.cancel()
        await asyncio.wait([task])

    lock("LOCK TABLES slow WRITE")
    tasks = run(start())
    wait_for(lambda: any(node.blocked() for node in topology[2]))
    run(cancel(tasks[1]))
    lock("UNLOCK TABLES")
    assert run(results(tasks[2:])) == [None] * 4
    assert tasks[0].cancelled() and tasks[1].cancelled()


def test_a_cancelled_write_leaves_no_reply_for_the_next_call(twin_on, topology, lock):
    twin = twin_on(topology)
    lock("BEGIN")
    lock("SELECT * FROM items WHERE id = 1 FOR UPDATE")
    with pytest.raises(TimeoutError):
        run(asyncio.wait_for(twin.cache.increment("items", 1, "owner"), 0.05))
    lock("COMMIT")
    assert [twin.get("items", id)["id"] for id in range(1, 6)] == [1, 2, 3, 4, 5]
