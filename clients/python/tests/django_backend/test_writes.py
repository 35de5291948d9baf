"""A write through Django shows in the next read of any process, however late the binlog reaches the module."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
from django.db import DatabaseError, connections, transaction
from servers import wait_for
from shop.models import Author, Book, Novel
from support import Proxy, cached, counts, run, uncached, url_of

from mycache.django.server import Server

RENAME = "UPDATE shop_author SET name = 'Eve'"


@pytest.fixture(scope="module")
def lagging():
    run(f"CREATE PROCEDURE late_rename() BEGIN SELECT 1; DO SLEEP(0.2); {RENAME}; END")
    run(f"CREATE FUNCTION renamed() RETURNS INT DETERMINISTIC BEGIN {RENAME}; RETURN 1; END")
    proxy = Proxy(int(os.environ["MYSQL_PORT"]))
    server = servers.with_module()
    server.run("CONFIG", "SET", "mycache.url", f"mysql://cache:secret@127.0.0.1:{proxy.port}/py")
    server.proxy = proxy
    yield server
    server.stop()
    proxy.close()


@pytest.fixture
def alias(lagging, add_alias):
    alias = add_alias(MYCACHE_URL=url_of(lagging))
    lagging.proxy.delay = 0
    wait_for(lambda: lagging.run("MYCACHE.SYNC"))
    cached(lagging, Author.objects.using(alias).count, alias)
    hits = counts(lagging)[0]
    wait_for(lambda: seen_by_others(lagging) == ["Ada"] and counts(lagging)[0] > hits)
    lagging.proxy.delay = 0.02
    return alias


def seen_by_others(server):
    return [row[1] for row in server.run("MYCACHE.SQL", "SELECT name FROM shop_author")]


def orm(alias, _):
    Author(id=1, name="Eve").save(using=alias)


def atomic(alias, _):
    with transaction.atomic(alias), transaction.atomic(alias):
        orm(alias, _)


def many(_, cursor):
    cursor.executemany("UPDATE shop_author SET name = %s", [["Bob"], ["Eve"]])


def procedure(_, cursor):
    cursor.callproc("late_rename")


def function(_, cursor):
    cursor.execute("SELECT renamed() FROM shop_tag RIGHT JOIN (SELECT 1) one ON FALSE")


def statements(_, cursor):
    cursor.execute(f"DO SLEEP(0); DO SLEEP(0.2); {RENAME}")


def raw_commit(_, cursor):
    for statement in ["BEGIN", RENAME, "COMMIT"]:
        cursor.execute(statement)


def raw_begin(alias, cursor):
    for statement in ["BEGIN", RENAME]:
        cursor.execute(statement)
    transaction.commit(alias)


def autocommit_on(alias, cursor):
    transaction.set_autocommit(False, alias)
    cursor.execute(RENAME)
    transaction.set_autocommit(True, alias)


def raw_autocommit_on(alias, cursor):
    transaction.set_autocommit(False, alias)
    for statement in ["SET autocommit = 1", RENAME]:
        cursor.execute(statement)


def raw_autocommit_off(alias, cursor):
    for statement in ["SET autocommit = 0", RENAME]:
        cursor.execute(statement)
    transaction.set_autocommit(True, alias)


def savepoint_rolled_back(alias, cursor):
    with transaction.atomic(alias):
        cursor.execute(RENAME)
        with transaction.atomic(alias):
            cursor.execute("UPDATE shop_author SET name = 'Bob'")
            transaction.set_rollback(True, alias)


def in_on_commit(alias, cursor):
    with transaction.atomic(alias):
        transaction.on_commit(lambda: cursor.execute(RENAME), alias)


def half_failed(_, cursor):
    with pytest.raises(DatabaseError):
        cursor.executemany("UPDATE shop_author SET name = %s", [["Eve"], [None]])


WRITES = [orm, atomic, many, procedure, function, statements, raw_commit, raw_begin, autocommit_on, raw_autocommit_on]
WRITES += [raw_autocommit_off, savepoint_rolled_back, in_on_commit, half_failed]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_shows_at_once(lagging, alias, write):
    with connections[alias].cursor() as cursor:
        write(alias, cursor)
    assert seen_by_others(lagging) == ["Eve"]


def test_ddl_commits_inside_a_transaction(lagging, alias):
    with transaction.atomic(alias):
        run(RENAME, alias=alias)
        run("DROP TABLE IF EXISTS nothing", alias=alias)
        assert seen_by_others(lagging) == ["Eve"]


def test_on_commit_callbacks_come_after(lagging, alias):
    seen = []
    with transaction.atomic(alias):
        transaction.on_commit(lambda: seen.extend(seen_by_others(lagging)), alias)
        run(RENAME, alias=alias)
    assert seen == ["Eve"]


def test_a_write_waits_for_a_module_that_is_far_behind(lagging, alias, monkeypatch):
    def release_at_second_sync():
        wait_for(lambda: asked_again.is_set() and lagging.blocked())
        lagging.proxy.flowing.set()

    # Only the first SYNC has a short timeout, so that a busy machine fails nothing else.
    own, hasty = connections[alias].cache, Server(f"redis://127.0.0.1:{lagging.port}", 0.2)
    asked_again, ask = threading.Event(), own._patient_server.ask_all
    monkeypatch.setattr(own, "_ask", hasty.ask_all)
    monkeypatch.setattr(own._patient_server, "ask_all", lambda command: asked_again.set() or ask(command))
    lagging.proxy.flowing.clear()
    threading.Thread(target=release_at_second_sync).start()
    run(RENAME, alias=alias)
    assert seen_by_others(lagging) == ["Eve"]


def test_get_or_create_finds_the_row_that_beat_it(lagging, alias):
    authors = Author.objects.using(alias)
    assert cached(lagging, lambda: list(authors.filter(id=2)[:21]), alias) == []
    run("INSERT INTO shop_author VALUES (2, 'Bob')", alias="stock")
    author, is_new = authors.get_or_create(id=2)
    assert (author.name, is_new) == ("Bob", False)


def test_an_update_across_tables_finds_its_rows_in_mysql(server, ada):
    Novel.objects.create(author=ada, title="old")
    cached(server, Book.objects.count)
    assert uncached(server, lambda: Novel.objects.filter(author__name="Ada").update(title="new")) == 1
    assert Book.objects.get().title == "new"


def test_threads_see_each_others_writes(server):
    def take_turns(number):
        own = Author.objects.filter(id=Author.objects.create(name="").id)
        for turn in range(15):
            own.update(name=f"{number} {turn}")
            assert readers.submit(lambda: own.get().name).result() == f"{number} {turn}"
        connections.close_all()

    hits_and_misses = sum(counts(server))
    with ThreadPoolExecutor(4) as writers, ThreadPoolExecutor(4) as readers:
        wait_for(lambda: list(writers.map(take_turns, range(4))) and sum(counts(server)) > hits_and_misses)


def test_reading_needs_no_sync(server):
    connections["default"].close()
    syncs = server.calls("sync")
    with transaction.atomic():
        assert Author.objects.count() == 1
    assert server.calls("sync") == syncs


def test_another_program_writes(server):
    cached(server, lambda: Author.objects.get().name)
    run(RENAME, alias="stock")
    assert cached(server, lambda: Author.objects.filter(name="Eve").count()) == 1
    wait_for(lambda: Author.objects.get().name == "Eve")
