"""Pages work from MySQL whatever becomes of Redis, and return to the cache by themselves."""

import logging
import os
import subprocess
import sys
import threading

import pytest
import servers
from django.db import connections
from servers import wait_for
from shop.models import Author
from support import Proxy, cached, counts, in_child, logged, run, url_of

from mycache.django import breaker, refusals
from mycache.django.server import Server


@pytest.fixture
def proxy(server, cleanup):
    proxy = Proxy(server.port)
    cleanup.callback(proxy.close)
    return proxy


@pytest.fixture
def at(add_alias):
    return lambda server: add_alias(MYCACHE_URL=url_of(server))


@pytest.fixture
def mind_slowness(monkeypatch):
    return lambda: monkeypatch.setattr(breaker, "SLOW", 0.05)


@pytest.fixture
def impatient(proxy, add_alias, mind_slowness):
    """An alias with the default timeouts, through the proxy."""
    mind_slowness()
    return add_alias(MYCACHE_URL=f"redis://127.0.0.1:{proxy.port}")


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
    assert sum("Reads go to MySQL" in message for message in logged(caplog)) == 1


def test_a_frozen_redis_is_not_asked_again(server, proxy, impatient):
    alias = impatient
    cached(server, lambda: name(alias), alias)
    proxy.requests.clear()
    proxy.flowing.clear()
    use(alias)
    assert proxy.sent(b"MYCACHE.SQL") == 0
    assert proxy.sent(b"MYCACHE.SYNC") < 5
    proxy.flowing.set()
    assert cached(server, lambda: name(alias), alias) == "name 19"


def test_a_slow_redis_gets_no_reads_but_still_gets_syncs(server, proxy, at, caplog, mind_slowness):
    alias = at(proxy)
    cached(server, lambda: name(alias), alias)
    proxy.delay = 0.08
    mind_slowness()
    wait_for(lambda: name(alias) and "to answer" in caplog.text)
    proxy.requests.clear()
    use(alias, times=3)
    assert proxy.sent(b"MYCACHE.SQL") == 0
    assert proxy.sent(b"MYCACHE.SYNC") >= 3
    proxy.delay = 0
    cached(server, lambda: name(alias), alias)


@pytest.fixture
def restricted(start, add_alias):
    """A server, and an alias whose user has the permissions that the manual lists."""
    own = start(servers.with_module("user app on >pw %R~mycache:*"))
    own.run("ACL", "SETUSER", "app", "+@connection", "+mycache.sql", "+mycache.sync", "+mycache.status")
    alias = add_alias(MYCACHE_URL=url_of(own, "app:pw@"))
    cached(own, lambda: name(alias), alias)
    return own, alias


def test_a_process_whose_sync_fails_reads_from_mysql(restricted):
    own, alias = restricted
    own.run("ACL", "SETUSER", "app", "-mycache.sync")
    calls = own.calls("sql")
    use(alias)
    assert own.calls("sql") == calls
    own.run("ACL", "SETUSER", "app", "+mycache.sync")
    assert cached(own, lambda: name(alias), alias) == "name 19"


def test_the_first_write_after_an_outage_has_its_sync(restricted, monkeypatch):
    own, alias = restricted
    monkeypatch.setattr(breaker.Breaker, "_probe_until_working", lambda _: None)
    own.run("ACL", "SETUSER", "app", "-mycache.sync")
    use(alias, times=1)
    own.run("ACL", "SETUSER", "app", "+mycache.sync")
    syncs = own.calls("sync")
    use(alias, times=1)
    assert own.calls("sync") > syncs


def test_a_user_without_status_is_reported_once(restricted, caplog):
    own, alias = restricted
    own.run("ACL", "SETUSER", "app", "-mycache.status")
    wait_for(lambda: name(alias) and logged(caplog))
    use(alias)
    assert logged(caplog) == [f"Database '{alias}' is read without mycache: the Redis user may not run MYCACHE.STATUS"]


def test_a_write_succeeds_when_no_thread_can_start(restricted, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    own, alias = restricted
    own.run("ACL", "SETUSER", "app", "-mycache.sync")
    monkeypatch.setattr(threading.Thread, "start", refuse)
    use(alias, times=2)
    monkeypatch.undo()
    own.run("ACL", "SETUSER", "app", "+mycache.sync")
    assert cached(own, lambda: name(alias), alias) == "name 1"


def test_connections_that_redis_has_closed_are_replaced(restricted, caplog):
    own, alias = restricted
    for step in [lambda: name(alias), lambda: use(alias, times=1)]:
        assert own.run("CLIENT", "KILL", "USER", "app")
        step()
    assert logged(caplog) == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_an_outage_recovers(server, proxy, impatient):
    proxy.flowing.clear()
    assert name(impatient) == "Ada"
    connections.close_all()
    connections[impatient].close()
    succeeded = in_child(os.fork, lambda: cached(server, lambda: name(impatient), impatient) == "Ada")
    proxy.flowing.set()
    assert succeeded()


def test_a_child_forked_without_hooks_has_connections_of_its_own(server):
    # A new process, because such a fork is safe only where there is one thread.
    outcome = subprocess.run([sys.executable, "prefork.py"], capture_output=True, text=True, check=False, timeout=120)
    assert outcome.returncode == 0, outcome.stderr


def test_the_module_is_missing(start, at, caplog):
    alias = at(start(servers.Server()))
    use(alias, times=3)
    assert logged(caplog) == [f"Database '{alias}' is read without mycache: Redis has not loaded the mycache module"]


def test_sql_is_off_and_then_on(start, at, caplog):
    own = start(servers.with_module())
    own.run("CONFIG", "SET", "mycache.sql", "no")
    alias = at(own)
    use(alias, times=3)
    assert caplog.text.count("set mycache.sql to yes") == 1
    own.run("CONFIG", "SET", "mycache.sql", "yes")
    cached(own, lambda: name(alias), alias)


def test_a_manual_feed_is_not_used(start, at, caplog):
    own = start(servers.with_module("mycache.feed manual"))
    alias = at(own)
    wait_for(lambda: name(alias) and "mycache.feed is manual" in caplog.text)
    use(alias, times=3)
    assert own.calls("sql") == 0


def test_a_value_cannot_start_a_line_of_the_log(server, caplog):
    caplog.set_level(logging.DEBUG, "mycache.django")
    sql = "SELECT name\nFROM shop_author WHERE RAND() < 2 AND name <> %s"
    wait_for(lambda: run(sql, ["a\nb"]) and any("Not cached" in message for message in logged(caplog)))
    assert not any("\n" in message for message in logged(caplog))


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


def test_connections_to_a_former_primary_are_dropped(start):
    def ports_seen_by_threads():
        """Each thread holds a connection until all have one."""

        def hold():
            reply = client.ask(b"BLPOP", b"never", b"0")
            ports.append(int(reply[1]))

        ports = []
        threads = [threading.Thread(target=hold) for _ in range(3)]
        for thread in threads:
            thread.start()
        wait_for(lambda: sum(len(node.blocked()) for node in nodes) == len(threads))
        for node in nodes:
            for _ in node.blocked():
                node.run("RPUSH", "never", node.port)
        for thread in threads:
            thread.join()
        return set(ports)

    nodes = [start(servers.Server()) for _ in range(2)]
    sentinel = start(servers.sentinel(nodes[0]))
    client = Server(f"redis+sentinel://127.0.0.1:{sentinel.port}/main", 60)
    assert ports_seen_by_threads() == {nodes[0].port}
    sentinel.run("SENTINEL", "REMOVE", "main")
    sentinel.run("SENTINEL", "MONITOR", "main", "127.0.0.1", nodes[1].port, 1)
    # The connection that was used last is lost, so that its successor learns of the new primary.
    nodes[0].run("CLIENT", "KILL", "ID", client.ask(b"CLIENT", b"ID"))
    client.ask_all(b"PING")
    assert ports_seen_by_threads() == {nodes[1].port}
