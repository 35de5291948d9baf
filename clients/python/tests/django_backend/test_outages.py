"""Pages work from MySQL whatever becomes of Redis, and return to the cache by themselves."""

import os

import pytest
import servers
from django.db import connections
from servers import wait_for
from shop.models import Author
from support import Proxy, cached, counts, run

from mycache.django import refusals


@pytest.fixture
def proxy(server, cleanup):
    proxy = Proxy(server.port)
    cleanup.callback(proxy.close)
    return proxy


@pytest.fixture
def at(add_alias):
    return lambda server: add_alias(MYCACHE_URL=f"redis://127.0.0.1:{server.port}")


def name(alias):
    return Author.objects.using(alias).get().name


def use(alias, times=20):
    for number in range(times):
        Author.objects.using(alias).update(name=f"name {number}")
        assert name(alias) == f"name {number}"


def test_redis_is_down(start, at, caplog):
    own = start(servers.with_module())
    alias = at(own)
    cached(own, lambda: name(alias), alias)
    own.stop()
    use(alias)
    assert caplog.text.count("Reads go to MySQL") == 1


def test_a_frozen_redis_is_not_asked_again(server, proxy, at):
    alias = at(proxy)
    cached(server, lambda: name(alias), alias)
    proxy.requests.clear()
    proxy.flowing.clear()
    use(alias)
    assert proxy.sent(b"MYCACHE.SQL") == 0
    assert proxy.sent(b"MYCACHE.SYNC") < 5
    proxy.flowing.set()
    assert cached(server, lambda: name(alias), alias) == "name 19"


def test_a_slow_redis_gets_no_reads_but_still_gets_syncs(server, proxy, at, caplog):
    alias = at(proxy)
    cached(server, lambda: name(alias), alias)
    proxy.delay = 0.08
    wait_for(lambda: name(alias) and "to answer" in caplog.text)
    proxy.requests.clear()
    use(alias, times=3)
    assert proxy.sent(b"MYCACHE.SQL") == 0
    assert proxy.sent(b"MYCACHE.SYNC") >= 3
    proxy.delay = 0
    cached(server, lambda: name(alias), alias)


def test_a_process_whose_sync_fails_reads_from_mysql(start, add_alias):
    own = start(servers.with_module("user app on >pw %R~mycache:*"))
    own.run("ACL", "SETUSER", "app", "+@connection", "+mycache.sql", "+mycache.status")
    alias = add_alias(MYCACHE_URL=f"redis://app:pw@127.0.0.1:{own.port}")
    cached(own, lambda: name(alias), alias)
    calls = own.calls("sql")
    use(alias)
    assert own.calls("sql") == calls
    own.run("ACL", "SETUSER", "app", "+mycache.sync")
    assert cached(own, lambda: name(alias), alias) == "name 19"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_an_outage_recovers(server, proxy, at):
    alias = at(proxy)
    proxy.flowing.clear()
    assert name(alias) == "Ada"
    connections.close_all()
    connections[alias].close()
    if (child := os.fork()) == 0:
        try:
            os._exit(cached(server, lambda: name(alias), alias) != "Ada")
        finally:
            os._exit(1)
    proxy.flowing.set()
    assert os.waitpid(child, 0)[1] == 0


def test_the_module_is_missing(start, at, caplog):
    alias = at(start(servers.Server()))
    use(alias, times=3)
    assert [record.getMessage() for record in caplog.records] == [
        f"Database '{alias}' is read without mycache: Redis has not loaded the mycache module"
    ]


def test_sql_is_off_and_then_on(start, at, caplog):
    own = start(servers.with_module())
    own.run("CONFIG", "SET", "mycache.sql", "no")
    alias = at(own)
    use(alias, times=3)
    assert caplog.text.count("set mycache.sql to yes") == 1
    own.run("CONFIG", "SET", "mycache.sql", "yes")
    cached(own, lambda: name(alias), alias)


def test_a_refusal_is_remembered_for_a_while(server):
    sql = "SELECT name FROM shop_author WHERE RAND() < %s"
    calls = server.calls("sql")
    for number in range(2, 50):
        assert run(sql, [number]) == [("Ada",)]
    assert server.calls("sql") - calls < 5
    calls = server.calls("sql")
    wait_for(lambda: run(sql, [2]) and server.calls("sql") > calls)


def test_refusals_are_bounded():
    remembered = refusals.Refusals()
    for number in range(25_000):
        remembered.add(str(number))
    assert "24999" in remembered
    assert sum(str(number) in remembered for number in range(25_000)) <= 10_000


def test_cluster(start, at):
    nodes = [start(node) for node in servers.cluster()]
    alias = at(nodes[0])
    authors = Author.objects.using(alias)
    for new in ["Eve", "Bob"]:
        syncs = [node.calls("sync") for node in nodes]
        cached(nodes[0], lambda: [authors.filter(id__lt=n).count() for n in range(20)], alias, nodes[1:])
        authors.update(name=new)
        assert all(node.calls("sync") > before for node, before in zip(nodes, syncs, strict=True))
        assert {authors.get(id__lt=n).name for n in range(2, 20)} == {new}
    assert all(counts(node)[0] for node in nodes)


def test_sentinel(server, start, add_alias):
    sentinel = start(servers.sentinel(server))
    alias = add_alias(MYCACHE_URL=f"redis+sentinel://127.0.0.1:{sentinel.port},127.0.0.1:{sentinel.port}/main")
    use(alias, times=2)
    assert cached(server, lambda: name(alias), alias) == "name 1"
