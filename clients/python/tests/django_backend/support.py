import os
import signal
import socket
import threading
import time
from contextlib import suppress

from django.db import connections
from django.test.utils import CaptureQueriesContext
from servers import wait_for


def url_of(server, login=""):
    """Has a timeout that a busy machine cannot reach."""
    return f"redis://{login}127.0.0.1:{server.port}?socket_timeout=60&socket_connect_timeout=60"


def logged(caplog):
    """The messages of this thread. Those of others may belong to earlier tests."""
    return [record.getMessage() for record in caplog.records if record.thread == threading.get_ident()]


def in_child(fork, check):
    """Starts a process, and gives a function that tells whether `check` was true in it."""
    if (child := fork()) == 0:
        try:
            signal.alarm(90)
            os._exit(not check())
        finally:
            os._exit(1)
    return lambda: os.waitpid(child, 0)[1] == 0


def counts(*servers):
    """The module's hits and misses."""
    statuses = [dict(zip(*[iter(server.run("MYCACHE.STATUS"))] * 2, strict=True)) for server in servers]
    return tuple(sum(status[field] for status in statuses) for field in ["hits", "misses"])


def cached(server, read, alias="default", others=()):
    """Repeats the read until each of its queries is a hit, and gives what it then returns."""

    def attempt():
        hits = counts(server, *others)[0]
        with CaptureQueriesContext(connections[alias]) as queries:
            outcome = read()
        return counts(server, *others)[0] - hits == len(queries) > 0 and [outcome]

    return wait_for(attempt)[0]


def uncached(server, read):
    """Checks that the read does not ask the module."""
    calls = server.calls("sql")
    outcome = read()
    assert server.calls("sql") == calls
    return outcome


def run(sql, params=None, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())


class Proxy:
    """Passes connections on to a local port. It can delay the replies, or hold them back."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.delay = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.requests = []
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in [(near, far, False), (far, near, True)]:
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink, is_reply):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if is_reply:
                    self.flowing.wait()
                    time.sleep(self.delay)
                else:
                    self.requests.append(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def sent(self, word):
        return sum(word in request for request in list(self.requests))

    def close(self):
        self.flowing.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
