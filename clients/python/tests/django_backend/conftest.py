import copy
import itertools
import os
from contextlib import ExitStack

import pytest
import settings

# isort: split
import django
import servers
from django.core.management import call_command
from django.db import connections
from support import url_of

from mycache.django import breaker

SCHEMA = """
DROP DATABASE IF EXISTS py;
DROP DATABASE IF EXISTS elsewhere;
CREATE DATABASE py CHARACTER SET utf8mb4;
CREATE DATABASE elsewhere CHARACTER SET utf8mb4;
CREATE TABLE elsewhere.shop_author (id BIGINT PRIMARY KEY, name TEXT) SELECT 1 AS id, 'elsewhere' AS name;
CREATE USER IF NOT EXISTS cache IDENTIFIED BY 'secret';
GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cache
"""
_server = pytest.StashKey()
_names = itertools.count()


def pytest_configure(config):
    """The tests import models, which needs settings, which need the server's port."""
    # A busy machine must not pass for a slow Redis. The tests of slowness set this back.
    breaker.SLOW = 60
    db = servers.Database("mysql")
    for statement in SCHEMA.split(";"):
        db(statement)
    server = config.stash[_server] = servers.with_module()
    config.add_cleanup(server.stop)
    os.environ["MYCACHE_URL"] = settings.DATABASES["default"]["MYCACHE_URL"] = url_of(server)
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()
    call_command("makemigrations", "shop", verbosity=0)
    call_command("migrate", verbosity=0)


@pytest.fixture
def server(pytestconfig):
    return pytestconfig.stash[_server]


@pytest.fixture(autouse=True)
def ada():
    from shop.models import Author

    Author.objects.all().delete()
    yield Author.objects.create(id=1, name="Ada")
    connections.close_all()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def add_alias(cleanup):
    """Makes an alias that is like another but for the given settings."""

    def add_alias(like="default", **changes):
        alias, model = f"alias{next(_names)}", connections[like]
        connections[alias] = type(model)(copy.deepcopy(model.settings_dict) | changes, alias)
        cleanup.callback(connections[alias].close)
        return alias

    return add_alias


@pytest.fixture
def start(cleanup):
    """Has a server stopped after the test."""

    def start(server):
        cleanup.callback(server.stop)
        return server

    return start
