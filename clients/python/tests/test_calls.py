"""Each method, on every kind of client."""

import inspect
import pickle
from decimal import Decimal

import pytest
import redis
import redis.asyncio

import mycache.asyncio
from mycache import Mycache, MycacheError


def test_reads(any_cache):
    item = {"id": 7, "owner": 3, "name": "item 7", "price": Decimal("1.50"), "weight": 0.25}
    assert any_cache.get("items", 7) == any_cache.get("items", 7, fresh=True) == item
    assert any_cache.get("items", 7, fields=["name", "id"]) == {"name": "item 7", "id": 7}
    assert any_cache.get("items", 99) is None
    assert any_cache.find("items", {"name": "item 7", "owner": 3}) == [item]
    assert any_cache.find("items", {"owner": 3}, fields=["id"], limit=2) == [{"id": 3}, {"id": 7}]
    assert any_cache.find("items", {"owner": 9}) == []
    assert any_cache.query("items_of", 0) == [{"id": id} for id in range(4, 41, 4)]
    assert any_cache.query("item_count") == [{"n": 40}]
    assert any_cache.sql("SELECT id FROM items WHERE id > ? ORDER BY id LIMIT ?", (7, 1)) == [{"id": 8}]


def test_writes(any_cache, db):
    id = any_cache.insert("items", {"name": "new", "owner": None, "price": Decimal("0.10"), "weight": 0.5})
    assert type(id) is int
    assert any_cache.update("items", id, {"owner": 5, "name": None}) is True
    assert repr(any_cache.increment("items", id, "owner")) == "6"
    assert any_cache.increment("items", id, "price", Decimal("0.2")) == Decimal("0.30")
    assert repr(any_cache.increment("items", id, "weight", 0.25)) == "0.75"
    expected = {"id": id, "owner": 6, "name": None, "price": Decimal("0.30"), "weight": 0.75}
    assert db("SELECT * FROM items WHERE id = %s", [id]) == [any_cache.get("items", id)] == [expected]
    assert [any_cache.delete("items", id) for _ in range(2)] == [True, False]
    assert any_cache.update("items", id, {"owner": 1}) is False
    assert any_cache.increment("items", id, "owner") is None
    assert any_cache.update("items", id, {"owner": 1}, upsert=True) is True
    assert any_cache.insert("lines", {"label": "é", "item": 1}) == (1, "é")


def test_an_id_keeps_its_type_beside_a_number_with_its_digits(cache):
    assert cache.insert("lines", {"item": 7, "label": "7", "count": 7}) == (7, "7")


def test_an_id_that_the_server_respelled_can_be_used(cache):
    id = cache.insert("prices", {"amount": Decimal("1.5")})
    assert id == b"1.50"
    assert cache.delete("prices", id)


def test_sync_and_drain_cover_every_shard(connect, topology, db):
    cache, primaries = connect(*topology[:2]), topology[2]
    before = [(node.calls("sync"), node.calls("drain")) for node in primaries]
    for id in range(10):
        assert cache.increment("views", id, "count", 2, upsert=True) == 2
    cache.drain()
    assert db("SELECT SUM(count) AS n FROM views") == [{"n": 20}]
    db("UPDATE views SET count = 3")
    cache.sync()
    assert [cache.get("views", id)["count"] for id in range(10)] == [3] * 10
    assert [(node.calls("sync") - 1, node.calls("drain") - 1) for node in primaries] == before


def test_an_id_may_be_spelled_like_an_option(cache):
    for label in ["COLUMNS", "FRESH", "JSON", "FIELDS", "UPSERT", "NULLS"]:
        assert cache.get("lines", (1, label)) is None
        cache.insert("lines", {"item": 1, "label": label})
        assert cache.update("lines", (1, label), {"count": 1})
        assert cache.increment("lines", [1, label], "count") == 2
        assert cache.get("lines", (1, label)) == {"item": 1, "label": label, "count": 2}


@pytest.mark.parametrize("has_such_a_row", [False, True])
def test_an_option_is_never_taken_for_a_missing_value(connect, server, dialect, has_such_a_row):
    cache = connect("standalone", server, **dialect)
    if has_such_a_row:
        cache.insert("lines", {"item": 1, "label": "COLUMNS"})
    reads = [("get", "lines", 1), ("get", "items", (1, "JSON")), ("query", "labelled")]
    for (name, *arguments), outcome in zip(reads, cache.together(reads), strict=True):
        assert isinstance(outcome, MycacheError)
        with pytest.raises(MycacheError, match="incomplete id|number of values"):
            getattr(cache, name)(*arguments)


def test_errors_have_the_modules_code_and_fail_only_their_own_read(any_cache):
    failing = {
        "NOTABLE": ("get", "nothing", 1),
        "BADID": ("get", "items", "x"),
        "NOINDEX": ("find", "items", {"name": "x"}),
        "NOCOLUMN": ("find", "items", {"nothing": 1}),
        "NOQUERY": ("sql", "SELECT NOW()"),
        "ERR": ("query", "items_of", (1, 2)),
    }
    *errors, row = any_cache.together([*failing.values(), ("get", "items", 1)])
    assert row["id"] == 1
    for (code, (name, *arguments)), batched in zip(failing.items(), errors, strict=True):
        with pytest.raises(MycacheError) as alone:
            getattr(any_cache, name)(*arguments)
        assert alone.value.code == batched.code == pickle.loads(pickle.dumps(batched)).code == code
        assert str(batched).startswith(f"{code} ")


def test_an_error_that_starts_with_an_option_has_the_code_err(cache):
    with pytest.raises(MycacheError, match="^ERR FIELDS ") as caught:
        cache.get("items", 1, fields=[])
    assert caught.value.code == "ERR"
    assert [error.code for error in cache.together([("get", "items", (1, "FIELDS"))] * 2)] == ["ERR"] * 2


def test_errors_of_access_and_of_writes_have_their_codes(connect, server):
    server.run("ACL", "SETUSER", "limited", "on", ">secret", "+@all", "%R~mycache:items:*")
    cache = connect("standalone", server, username="limited", password="secret")
    refused, row = cache.together([("get", "lines", (1, "a")), ("get", "items", 1)])
    assert (refused.code, row["id"]) == ("NOPERM", 1)
    with pytest.raises(MycacheError, match="^NOPERM "):
        cache.delete("items", 1)
    with pytest.raises(MycacheError, match="^MYSQLERR .*1062"):
        connect("standalone", server).insert("items", {"id": 1})


def test_two_columns_of_one_name_are_refused(cache):
    with pytest.raises(MycacheError, match="two columns are named 'id'"):
        cache.sql("SELECT a.id, b.id FROM items a JOIN items b ON b.id = a.owner")


def test_each_twin_refuses_the_others_client():
    with pytest.raises(TypeError, match="mycache.asyncio"):
        Mycache(redis.asyncio.Redis())
    with pytest.raises(TypeError, match="synchronous"):
        mycache.asyncio.Mycache(redis.Redis())


def test_methods_describe_themselves():
    get = Mycache(redis.Redis()).get
    assert list(inspect.signature(get).parameters) == ["table", "id", "fields", "fresh"]
    assert "primary key" in get.__doc__
