"""Django's own applications and commands."""

import asyncio
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import connection, connections
from django.db.backends.mysql.base import DatabaseWrapper
from django.db.models import Count
from django.test import AsyncClient, Client
from django.utils import timezone
from servers import wait_for
from shop.models import Author, Book
from support import cached, counts, uncached


@pytest.fixture
def client():
    User.objects.all().delete()
    Session.objects.all().delete()
    client = Client()
    client.force_login(User.objects.create_superuser("root"))
    return client


def test_a_session_is_cached_until_it_ends(server, client, monkeypatch):
    def user():
        return client.get("/me").content

    assert cached(server, user) == b"root"
    expiry = Session.objects.get().expire_date
    for now, expected in [(expiry - timedelta(microseconds=1), b"root"), (expiry, b"AnonymousUser")]:
        monkeypatch.setattr(timezone, "now", lambda now=now: now)
        assert user() == expected
    monkeypatch.undo()

    client.cookies.load({"sessionid": Session.objects.get().session_key})
    assert cached(server, user) == b"root"
    Session.objects.all().delete()
    assert user() == b"AnonymousUser"


@pytest.mark.parametrize("page", ["", "shop/book/", "shop/author/?p=1", "auth/user/?q=ro&is_staff__exact=1"])
def test_the_admin_is_cached(server, client, ada, page):
    Book.objects.create(author=ada)
    assert cached(server, lambda: client.get(f"/admin/{page}").status_code) == 200


def test_an_edit_in_the_admin_shows(server, client):
    cached(server, lambda: client.get("/admin/"))
    client.post("/admin/shop/author/1/change/", {"name": "Eve"})
    assert b"Author object (1)" in client.get("/admin/").content
    assert client.get("/names").content == b"Eve"


def test_a_new_thread_reads_hits_without_connecting(server, monkeypatch):
    def read():
        seen.append((Author.objects.annotate(n=Count("books")).get().name, Author.objects.distinct().count()))
        connections.close_all()

    def connects():
        opened.clear()
        thread = threading.Thread(target=read)
        thread.start()
        thread.join()
        return bool(opened)

    seen, opened, connect = [], [], DatabaseWrapper.get_new_connection
    monkeypatch.setattr(DatabaseWrapper, "get_new_connection", lambda *args: opened.append(1) or connect(*args))
    wait_for(lambda: not connects())
    assert seen[-1] == ("Ada", 1)


def test_a_cursor_connects():
    connection.close()
    with connection.cursor():
        assert connection.connection is not None


def test_async_views(server):
    def get(path):
        return asyncio.run(AsyncClient().get(path)).content

    hits = counts(server)[0]
    wait_for(lambda: get("/names") == b"Ada" and counts(server)[0] > hits)
    assert uncached(server, lambda: get("/names/bypassed")) == b"Ada"
    assert uncached(server, lambda: get("/names/class")) == b"Ada"


def test_the_test_runner(server):
    cached(server, lambda: list(Author.objects.values_list("name", flat=True)))
    command = [sys.executable, "-m", "django", "test", "shop", "--noinput", "--parallel", "2"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0 and "Ran 2 tests" in outcome.stderr, outcome.stderr
    assert "mycache" not in outcome.stderr
