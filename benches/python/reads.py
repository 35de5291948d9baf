"""Times hits through the Python package, plain redis-py calls and two MySQL drivers. scripts/bench-python runs it."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import mycache.asyncio
import MySQLdb
import MySQLdb.cursors
import pymysql
import redis
import redis.asyncio
from mycache import Mycache

ROWS = 1000
ROWS_OF_AN_OWNER = 10
BATCH = 100
ROUNDS = 7
SECONDS = 0.12

Sides = dict[str, Callable[[int], object]]


def microseconds(work: Callable[[int], object]) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        work(count)
        count += 1
    return 1e6 * elapsed / count


def compare(title: str, sides: Sides) -> None:
    """The sides take turns, so that a busy moment of the machine slows them all."""
    rounds = [[microseconds(work) for work in sides.values()] for _ in range(ROUNDS)]
    figures = (f"{name} {median(times):,.0f} µs" for name, times in zip(sides, zip(*rounds)))
    print(f"{title}: {', '.join(figures)}")


def main() -> None:
    login = {"host": "127.0.0.1", "port": int(os.environ["MYSQL_PORT"]), "user": "cache", "password": "secret"}
    cursors: dict[str, Any] = {
        "mysqlclient": MySQLdb.connect(**login, database="app", autocommit=True).cursor(MySQLdb.cursors.DictCursor),
        "PyMySQL": pymysql.connect(**login, database="app", autocommit=True).cursor(pymysql.cursors.DictCursor),  # type: ignore[call-overload]
    }
    port = int(os.environ["REDIS_PORT"])
    client: Any = redis.Redis("127.0.0.1", port)
    async_client: Any = redis.asyncio.Redis(host="127.0.0.1", port=port)
    cache, async_cache = Mycache(client), mycache.asyncio.Mycache(async_client)
    run = asyncio.new_event_loop().run_until_complete

    def drivers(condition: str, parameter: Callable[[int], object]) -> Sides:
        def side(cursor: Any) -> Callable[[int], object]:
            return lambda n: (
                cursor.execute(f"SELECT * FROM items WHERE {condition}", [parameter(n)]),
                cursor.fetchall(),
            )

        return {name: side(cursor) for name, cursor in cursors.items()}

    def ids(n: int) -> tuple[int, ...]:
        return tuple(range(n * BATCH % ROWS, n * BATCH % ROWS + BATCH))

    def batch(n: int) -> object:
        with cache.batch() as reads:
            rows = [reads.get("items", id) for id in ids(n)]
        return [row.result() for row in rows]

    def pipeline(n: int) -> object:
        calls = client.pipeline(transaction=False)
        for id in ids(n):
            calls.execute_command("MYCACHE.GET", "items", id, "JSON")
        return list(map(json.loads, calls.execute()))

    async def plain_get(id: int) -> object:
        return json.loads(await async_client.execute_command("MYCACHE.GET", "items", id, "JSON"))

    async def tasks(get: Callable[[int], Any], n: int) -> object:
        return await asyncio.gather(*map(get, ids(n)))

    owners = ROWS // ROWS_OF_AN_OWNER
    for n in range(ROWS):
        assert cache.get("items", n) and len(cache.find("items", {"owner": n % owners})) == ROWS_OF_AN_OWNER
    compare(
        "get",
        {
            "package": lambda n: cache.get("items", n % ROWS),
            "plain JSON": lambda n: json.loads(client.execute_command("MYCACHE.GET", "items", n % ROWS, "JSON")),
            **drivers("id = %s", lambda n: n % ROWS),
        },
    )
    compare(
        f"find of {ROWS_OF_AN_OWNER} rows",
        {
            "package": lambda n: cache.find("items", {"owner": n % owners}),
            "plain JSON": lambda n: json.loads(
                client.execute_command("MYCACHE.FIND", "items", "owner", n % owners, "JSON")
            ),
            **drivers("owner = %s", lambda n: n % owners),
        },
    )
    compare(f"batch of {BATCH}", {"package": batch, "plain JSON": pipeline, **drivers("id IN %s", ids)})
    compare(
        "asyncio get",
        {
            "package": lambda n: run(async_cache.get("items", n % ROWS)),
            "plain JSON": lambda n: run(plain_get(n % ROWS)),
        },
    )
    compare(
        f"asyncio, {BATCH} tasks",
        {
            "package": lambda n: run(tasks(lambda id: async_cache.get("items", id), n)),
            "plain JSON": lambda n: run(tasks(plain_get, n)),
        },
    )


main()
