"""Whatever makes Django's connection read differently from the module's sends its reads to MySQL."""

import contextvars
import os

import pytest
import servers
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from servers import wait_for
from settings import OPTIONS
from shop.models import Author
from support import Proxy, cached, run, uncached, url_of

from mycache.django import bypass, profile


def name(alias="default"):
    return Author.objects.using(alias).get(id=1).name


def warnings(alias):
    return [issue.msg for issue in connections[alias].validation.check() if issue.id.startswith("mycache")]


def assert_warned(alias, cause):
    wait_for(lambda: any(cause in warning for warning in warnings(alias)))


def test_a_transaction_reads_its_own_writes(server):
    cached(server, name)
    with transaction.atomic():
        Author.objects.update(name="Eve")
        assert uncached(server, name) == Author.objects.select_for_update().get().name == "Eve"
        transaction.set_rollback(True)
    assert cached(server, name) == "Ada"


def test_autocommit_off(server, add_alias):
    alias = add_alias(AUTOCOMMIT=False)
    assert uncached(server, lambda: name(alias)) == "Ada"
    assert_warned(alias, "AUTOCOMMIT")


def test_atomic_requests_is_pointed_out(add_alias):
    assert_warned(add_alias(ATOMIC_REQUESTS=True), "ATOMIC_REQUESTS")


@pytest.mark.parametrize(
    "change, undo",
    [
        ("/* raw */ begin;", "ROLLBACK"),
        ("START TRANSACTION WITH CONSISTENT SNAPSHOT", "COMMIT"),
        ("SET autocommit = 0", "SET autocommit = 1"),
        ("LOCK TABLES shop_author READ", "UNLOCK TABLES"),
        ("USE elsewhere", "USE py"),
        ("SET time_zone = '+03:00'", "SET time_zone = DEFAULT"),
        ("SET sql_mode = 'PIPES_AS_CONCAT'", "SET sql_mode = DEFAULT"),
        ("SET NAMES utf8mb4 COLLATE utf8mb4_bin", "SET NAMES utf8mb4"),
        ("SET div_precision_increment = 9", "SET div_precision_increment = DEFAULT"),
        ("SET sql_select_limit = 1", "SET sql_select_limit = DEFAULT"),
        ("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE"),
        ("CREATE TEMPORARY TABLE shop_author SELECT 1 AS id, 'temporary' AS name", None),
        ("DO 0; BEGIN", None),
        ("SELECT GET_LOCK('a', 0)", None),
    ],
)  # fmt: skip
def test_a_statement_suspends_the_cache(server, change, undo):
    cached(server, name)
    run(change)
    run(change, alias="stock")
    assert uncached(server, name) == name("stock")
    run(undo) if undo else connection.close()
    assert cached(server, name) == "Ada"


@pytest.mark.parametrize("statement", ["SET @a = 1", "SET foreign_key_checks=0", "SET lock_wait_timeout = 5"])
def test_a_harmless_setting_keeps_the_cache(server, statement):
    run(statement)
    assert cached(server, name) == "Ada"


def test_functions_of_the_connection(server):
    created = Author.objects.create(name="Eve")
    assert run("SELECT name FROM shop_author WHERE id = LAST_INSERT_ID()") == [(created.name,)]
    run("SET @id = 1")
    assert run("SELECT name FROM shop_author WHERE id = @id") == [("Ada",)]
    assert len(cached(server, lambda: run("SELECT id FROM shop_author"))) == 2
    assert run("SELECT FOUND_ROWS()") == [(2,)]
    cached(server, lambda: run("SELECT name + 0 FROM shop_author"))
    assert len(run("SHOW WARNINGS")) == 2


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"init_command": "SET time_zone = '+03:00'"}, "time_zone"),
        ({"init_command": "SET sql_mode = 'ANSI_QUOTES'"}, "ANSI_QUOTES"),
        ({"init_command": "CREATE TEMPORARY TABLE t (id INT)"}, "init_command"),
        ({"charset": "latin1"}, "character_set_client"),
        ({"use_unicode": True}, "use_unicode"),
        ({"isolation_level": "read uncommitted"}, "isolation"),
    ],
)
def test_options_that_change_results(server, add_alias, options, cause):
    alias = add_alias(OPTIONS=options)
    assert uncached(server, lambda: name(alias)) == "Ada"
    assert_warned(alias, cause)


@pytest.mark.parametrize("mode", ["STRICT_TRANS_TABLES", "TRADITIONAL"])
def test_the_usual_init_commands_keep_the_cache(server, add_alias, mode):
    options = OPTIONS | {"init_command": f"SET sql_mode = '{mode}'; SET default_storage_engine = INNODB"}
    ours, stock = add_alias(OPTIONS=options), add_alias("stock", OPTIONS=options)
    assert cached(server, lambda: name(ours), ours) == "Ada"
    wait_for(lambda: warnings(ours) == [])
    sql = "SELECT CAST(CAST(CONCAT('2024-0', id - 1, '-01') AS DATE) AS CHAR) FROM shop_author"
    assert run(sql, alias=ours) == run(sql, alias=stock)


def test_a_server_without_backslash_escapes(start, add_alias, cleanup):
    ((mode,),) = run("SELECT @@global.sql_mode")
    run("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES'", alias="stock")
    cleanup.callback(run, "SET GLOBAL sql_mode = %s", [mode], "stock")
    own = start(servers.with_module())
    alias = add_alias(MYCACHE_URL=url_of(own), OPTIONS={"connect_timeout": 30})
    assert cached(own, lambda: run("SELECT %s AS a FROM shop_author", ["\\'\n"], alias), alias) == [("\\'\n",)]


@pytest.mark.parametrize("before, after", [("", "NO_BACKSLASH_ESCAPES"), ("NO_BACKSLASH_ESCAPES", "")])
def test_a_value_stays_text_when_the_servers_sql_mode_changes(start, add_alias, cleanup, monkeypatch, before, after):
    def lengths(value):
        return run("SELECT LENGTH(%s) AS a FROM shop_author", [value], alias)

    ((mode,),) = run("SELECT @@global.sql_mode")
    cleanup.callback(run, "SET GLOBAL sql_mode = %s", [mode], "stock")
    run("SET GLOBAL sql_mode = %s", [before], "stock")
    monkeypatch.setattr(profile, "LIFETIME", 600)
    own = start(servers.with_module())
    alias = add_alias(MYCACHE_URL=url_of(own), OPTIONS={"connect_timeout": 31 + len(before)})
    cached(own, lambda: lengths("a"), alias)

    run("SET GLOBAL sql_mode = %s", [after], "stock")
    length_of_escape = "2" if after else "1"
    wait_for(lambda: own.run("MYCACHE.SQL", r"SELECT LENGTH('\n') AS a FROM shop_author")[0][1] == length_of_escape)
    for value in ["' + 1 + '", "\\' + 1) AS a FROM shop_author -- ", "\n"]:
        assert cached(own, lambda: lengths(value), alias) == [(len(value),)]  # noqa: B023


def test_a_receiver_of_connection_created_comes_first(server, cleanup):
    def receive(connection, **_):
        run("USE elsewhere")

    cached(server, name)
    connection.close()
    connection_created.connect(receive)
    cleanup.callback(connection_created.disconnect, receive)
    assert name() == "elsewhere"


def test_another_database_is_read_from_mysql_and_reported_once(server, add_alias, caplog):
    cached(server, name)
    alias = add_alias(NAME="elsewhere")
    wait_for(lambda: name(alias) and "follows the database" in caplog.text)
    assert [name(alias), name(), name(alias)] == ["elsewhere", "Ada", "elsewhere"]
    assert caplog.text.count("follows the database 'py', not 'elsewhere'") == 1
    assert_warned(alias, "follows the database")


def test_another_server_is_read_from_mysql(server, add_alias):
    alias = add_alias(HOST=os.environ["OTHER_MYSQL_SOCKET"])
    assert uncached(server, lambda: name(alias)) == "on another server"
    assert_warned(alias, "follows the server")


def test_another_address_of_the_same_server_is_cached(server, add_alias, cleanup):
    proxy = Proxy(int(os.environ["MYSQL_PORT"]))
    cleanup.callback(proxy.close)
    alias = add_alias(HOST="127.0.0.1", PORT=proxy.port, USER="cache", PASSWORD="secret")
    assert cached(server, lambda: name(alias), alias) == "Ada"


@pytest.mark.parametrize(
    "url",
    [
        None,
        "localhost",
        "redis+sentinel://localhost",
        "redis://?decode_responses=1",
        "redis://?a=1",
        "redis://?protocol=3",
    ],
)
def test_a_bad_url(add_alias, url):
    with pytest.raises(ImproperlyConfigured, match="MYCACHE_URL"):
        add_alias(MYCACHE_URL=url)


def test_bypass(server):
    with bypass():
        with bypass():
            Author.objects.update(name="Eve")
        assert uncached(server, name) == "Eve"
    assert uncached(server, bypass()(name)) == cached(server, name) == "Eve"


def test_bypass_survives_a_generator_that_ends_in_another_context(server):
    def stream():
        with bypass():
            yield

    started = stream()
    contextvars.copy_context().run(next, started)
    started.close()
    assert uncached(server, bypass()(name)) == "Ada"
