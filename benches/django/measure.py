"""Fills the blog's empty database, requests its pages in this process, and prints a row of a table."""

import os
import random
import statistics
import time
from collections.abc import Callable

import django
import MySQLdb
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.db import connection
from django.test import Client, RequestFactory

USERS, VISITORS, POSTS, TAGS, COMMENTS = 100, 50, 300, 20, 3000
WARM_UP, PAGES, OUTSIDE_WRITES = 2000, 3000, 50
MAX_STALE_SECONDS = 5

chance = random.Random(1)
other_program = MySQLdb.connect(unix_socket=os.environ["MYSQL_SOCKET"], user="root", database="blog", autocommit=True)


def fill() -> list[str]:
    """Gives the session keys of the visitors."""
    from blog.models import Comment, Post, Tag
    from django.contrib.auth.models import User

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


def visitor(sessions: list[str]) -> Callable[[str], tuple[bytes, float]]:
    """Gives a function that requests a path, and returns the page and the seconds that it took."""
    site, factory = WSGIHandler(), RequestFactory()

    def visit(path: str) -> tuple[bytes, float]:
        environ = factory.get(path, HTTP_COOKIE=f"sessionid={chance.choice(sessions)}").environ
        start = time.perf_counter()
        response = site(environ, lambda *_: None)  # type: ignore[arg-type]
        response.close()
        seconds = time.perf_counter() - start
        if response.status_code != 200:
            raise RuntimeError(f"{path} gave {response.status_code}")
        return response.getvalue(), seconds

    return visit


def paths(count: int) -> list[str]:
    """4% of them write. The nth post is visited in proportion to 1/n."""
    posts = chance.choices(range(1, POSTS + 1), [1 / n for n in range(1, POSTS + 1)], k=count)
    forms = ["/", "/post/{0}", "/author/{1}", "/comment/{0}?text={2}", "/edit/{0}?text={2}"]
    chosen = zip(chance.choices(forms, [20, 60, 16, 3, 1], k=count), posts, strict=True)
    return [form.format(post, 1 + post % USERS, chance.random()) for form, post in chosen]


def statements() -> list[int]:
    """Counts from MariaDB's general log: the site's statements, the module's SELECTs of the blog, and its others."""
    cursor = other_program.cursor()
    cursor.execute(
        "SELECT SUM(is_site), SUM(NOT is_site AND is_data), SUM(NOT is_site AND NOT is_data) FROM (SELECT "
        "user_host LIKE 'blog%' AS is_site, argument REGEXP '^SELECT.*(blog_|auth_user|django_session)' AS is_data "
        "FROM mysql.general_log WHERE command_type = 'Query' AND user_host NOT LIKE 'root%') logged"
    )
    return [int(count) for count in cursor.fetchone()]


def stale_pages(visit: Callable[[str], tuple[bytes, float]]) -> tuple[int, int]:
    """How many pages miss another program's write when they are requested at once, and after the bound."""

    def is_stale(post: int) -> bool:
        return b"from outside" not in visit(f"/post/{post}")[0]

    posts, at_once = range(1, OUTSIDE_WRITES + 1), 0
    for post in posts:
        is_stale(post)
        other_program.query(f"UPDATE blog_post SET title = 'from outside' WHERE id = {post}")
        at_once += is_stale(post)
    deadline = time.monotonic() + MAX_STALE_SECONDS
    while (later := sum(map(is_stale, posts))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return at_once, later


def main() -> None:
    django.setup()
    visit = visitor(fill())
    connection.close()
    for path in paths(WARM_UP):
        visit(path)
    times = [1000 * visit(path)[1] for path in paths(PAGES)]

    # The log slows MySQL down, so other pages are counted than were timed.
    other_program.query("TRUNCATE mysql.general_log")
    other_program.query("SET GLOBAL general_log = ON")
    for path in paths(PAGES):
        visit(path)
    other_program.query("SET GLOBAL general_log = OFF")
    counts = statements()

    figures = [statistics.median(times), statistics.mean(times), statistics.quantiles(times, n=100)[-1]]
    figures += [count / PAGES for count in [sum(counts), *counts]]
    stale = [f"{count} of {OUTSIDE_WRITES}" for count in stale_pages(visit)]
    print("|", " | ".join([os.environ["SUBJECT"], *(f"{figure:.2f}" for figure in figures), *stale]), "|")


if __name__ == "__main__":
    main()
