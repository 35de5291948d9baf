"""What a user's type checker sees. mypy checks this file; nothing runs it."""

from typing import assert_type

import redis.asyncio

import mycache.asyncio
from mycache import Mycache, Row

cache = Mycache(redis.Redis())
assert_type(cache.get("users", 1), Row | None)
assert_type(cache.batch().find("users", {"id": 1}, limit=1).result(), list[Row])
assert_type(cache.update("lines", (1, "a"), {"count": None}), bool)
cache.get("users", None)  # type: ignore[arg-type]
cache.get("users", 1, limit=1)  # type: ignore[call-arg]


async def read() -> None:
    assert_type(await mycache.asyncio.Mycache(redis.asyncio.Redis()).sql("SELECT 1"), list[Row])
