"""Reads and writes MySQL rows through the mycache module of a Redis server."""

from mycache.errors import MycacheError

__all__ = ["MycacheError"]
