"""Reads, and then forks as uWSGI does: without Python's fork hooks. Fails unless each process gets its own rows."""

import ctypes
import sys

import settings  # noqa: F401  # It may install PyMySQL as MySQLdb.

# isort: split
import django
from django.db import connections
from servers import wait_for
from support import in_child, run

from mycache.django import breaker


def reads_its_own(word):
    sql = "SELECT %s AS word FROM shop_author"
    return all(run(sql, [f"{word} {number}"]) == [(f"{word} {number}",)] for number in range(20))


def redis_connection():
    return connections["default"].cache._server.ask(b"CLIENT", b"ID")


breaker.SLOW = 60
django.setup()
wait_for(lambda: connections["default"].reader.obstacle() is None)
parents = redis_connection()
connections.close_all()
succeeded = in_child(ctypes.PyDLL(None).fork, lambda: redis_connection() != parents and reads_its_own("child"))
sys.exit(not (reads_its_own("parent") and succeeded()))
