"""Reads and writes MySQL rows through the mycache module of a Redis server.

`mycache.Mycache` is for synchronous code, and `mycache.asyncio.Mycache` for asyncio. Both take their commands from
`calls`, and leave it to `router` to say what is sent where, so they themselves only move bytes.
"""

from mycache.client import Batch, Mycache, Pending
from mycache.errors import MycacheError
from mycache.results import Row

__all__ = ["Batch", "Mycache", "MycacheError", "Pending", "Row"]
