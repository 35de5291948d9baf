"""One subject's process: it fills its empty database, and requests the blog's pages without a web server."""

import os
import random
import time
from typing import Any

import django
import MySQLdb
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.db import connection
from django.test import Client, RequestFactory

USERS, VISITORS, POSTS, TAGS, COMMENTS = 100, 50, 300, 20, 3000
OUTSIDE_WRITES = 50
MAX_STALE_SECONDS = 5

chance = random.Random(1)


def fill() -> list[str]:
    """Gives the session keys of the visitors."""
    from django.contrib.auth.models import User

    from blog.models import Comment, Post, Tag

    call_command("migrate", verbosity=0)
    User.objects.bulk_create(User(username=f"user{n}") for n in range(USERS))
    Tag.objects.bulk_create(Tag(name=f"tag{n}") for n in range(TAGS))
    Post.objects.bulk_create(Post(author_id=1 + n % USERS, title=f"Post {n}", body="text " * 200) for n in range(POSTS))
    for post in Post.objects.all():
        post.tags.add(*chance.sample(range(1, TAGS + 1), 3))
    Comment.objects.bulk_create(
        Comment(post_id=1 + n % POSTS, author_id=chance.randint(1, USERS), text="word " * 20) for n in range(COMMENTS)
    )
    clients = [Client() for _ in range(VISITORS)]
    for client, user in zip(clients, User.objects.all(), strict=False):
        client.force_login(user)
    return [client.cookies["sessionid"].value for client in clients]


def paths(count: int) -> list[str]:
    """4% of them write. The nth post is visited in proportion to 1/n."""
    posts = chance.choices(range(1, POSTS + 1), [1 / n for n in range(1, POSTS + 1)], k=count)
    forms = ["/", "/post/{0}", "/author/{1}", "/comment/{0}?text={2}", "/edit/{0}?text={2}"]
    chosen = zip(chance.choices(forms, [20, 60, 16, 3, 1], k=count), posts, strict=True)
    return [form.format(post, 1 + post % USERS, chance.random()) for form, post in chosen]


def questions(cursor: Any, scope: str) -> int:
    """MySQL's count of statements, which includes the one that asks for it."""
    cursor.execute(f"SHOW {scope} STATUS LIKE 'Questions'")
    return int(cursor.fetchone()[1])


class Site:
    def __init__(self) -> None:
        django.setup()
        self._sessions = fill()
        self._handler = WSGIHandler()
        self._other_program = MySQLdb.connect(
            unix_socket=os.environ["MYSQL_SOCKET"], user="root", database=os.environ["SUBJECT"], autocommit=True
        )

    def _visit(self, path: str) -> tuple[bytes, float]:
        """Gives the page, and the milliseconds that it took."""
        environ = RequestFactory().get(path, HTTP_COOKIE=f"sessionid={chance.choice(self._sessions)}").environ
        start = time.perf_counter()
        response = self._handler(environ, lambda *_: None)  # type: ignore[arg-type]
        response.close()
        seconds = time.perf_counter() - start
        if response.status_code != 200:
            raise RuntimeError(f"{path} gave {response.status_code}")
        return response.getvalue(), 1000 * seconds

    def browse(self, pages: int) -> tuple[list[float], int, int]:
        """Gives the pages' times, Django's statements, and those that MySQL got from anyone else meanwhile."""
        connection.ensure_connection()
        own, server = connection.connection.cursor(), self._other_program.cursor()
        own_before, all_before = questions(own, "SESSION"), questions(server, "GLOBAL")
        times = [self._visit(path)[1] for path in paths(pages)]
        total = questions(server, "GLOBAL") - all_before - 1
        by_django = questions(own, "SESSION") - own_before - 1
        return times, by_django, total - by_django

    def stale_pages(self) -> tuple[int, int]:
        """How many pages miss another program's write when they are requested at once, and after the bound."""

        def is_stale(post: int) -> bool:
            return b"from outside" not in self._visit(f"/post/{post}")[0]

        posts, at_once = range(1, OUTSIDE_WRITES + 1), 0
        for post in posts:
            is_stale(post)
            self._other_program.query(f"UPDATE blog_post SET title = 'from outside' WHERE id = {post}")
            at_once += is_stale(post)
        deadline = time.monotonic() + MAX_STALE_SECONDS
        while (later := sum(map(is_stale, posts))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return at_once, later
