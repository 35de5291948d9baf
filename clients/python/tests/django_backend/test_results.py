"""The same querysets and cursor calls give the same on both backends."""

import pickle
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.db import connections
from django.db.models import Avg, Case, Count, Exists, F, Max, OuterRef, Q, StdDev, Subquery, Sum, Value, When, Window
from django.db.models import functions as fn
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from shop.models import Author, Book, Everything, Tag
from support import cached, run

AWKWARD = 'it\'s "é" \\ 😀 %s ? \n\r\t\0\x1a'
ROWS = [
    {},
    {
        "big": -(2**63),
        "unsigned": 2**64 - 1,
        "small": -7,
        "flag": True,
        "real": 0.1 + 0.2,
        "money": Decimal("-12345678901234567890.0123456789"),
        "name": AWKWARD,
        "exact": "Ab ",
        "text": "long " * 3000,
        "data": bytes(range(256)),
        "day": date(1000, 1, 1),
        "moment": datetime(2024, 3, 31, 0, 59, 59, 999999),
        "clock": time(23, 59, 59, 1),
        "length": timedelta(days=-400, microseconds=1),
        "uuid": UUID("12345678-1234-4678-9234-567812345678"),
        "document": {"a": [1, 2.5, None, "é"], "big": 2**63},
        "address": "2001:db8::1",
        "file": "a/b.txt",
    },
    {
        "big": 0,
        "small": 0,
        "flag": False,
        "real": 1e300,
        "money": Decimal(0),
        "name": "",
        "data": b"",
        "day": date(9999, 12, 31),
        "moment": datetime(2024, 10, 27, 12),
        "clock": time(0),
        "length": timedelta(0),
        "document": "text",
    },
]
PARAMETERS = [1, -1, 2**64, True, None, 1.0, -1e-300, Decimal("1.50"), Decimal("1E+3"), "1", "", AWKWARD]
PARAMETERS += [date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 6), timedelta(hours=-30), UUID(int=7)]


def querysets(alias):
    things = Everything.objects.using(alias).order_by("id")
    books, authors = Book.objects.using(alias).order_by("id"), Author.objects.using(alias).order_by("id")
    of_author = books.filter(author=OuterRef("pk"))
    return [
        lambda: list(things.values()),
        lambda: [row for row in things.values_list().iterator(chunk_size=2)],
        lambda: [(thing.moment, thing.money, thing.more) for thing in things.raw("SELECT *, 1 + 1 AS more FROM shop_everything")],
        lambda: things.aggregate(Sum("money"), Avg("small"), Max("moment"), Max("clock"), Sum("length"), StdDev("small")),
        lambda: list(things.values_list(F("small") / 3, F("small") * 1.5, F("money") + Decimal("0.1"), F("real") / 7)),
        lambda: list(things.values_list(F("moment") + timedelta(days=1), F("moment") - F("moment"))),
        lambda: list(things.values_list(fn.TruncDay("moment"), fn.ExtractHour("moment"), fn.TruncDate("moment"))),
        lambda: list(things.values_list(fn.Upper("name"), fn.Length("text"), fn.Concat("name", Value("!")))),
        lambda: list(things.values_list(Case(When(flag=True, then=Value(1.5)), default=Value(2.0)), Value(None, Everything.name.field))),
        lambda: list(things.filter(document__a__1=2.5).values_list("document__a", "document__big")),
        lambda: list(things.filter(Q(name__icontains="É") | Q(name__startswith="%") | Q(name__regex="^.?$")).values("id")),
        lambda: list(things.filter(moment__year=2024, moment__date__gte=date(2024, 4, 1)).values("id")),
        lambda: list(things.datetimes("moment", "month")),
        lambda: list(books.select_related("author").values_list("id", "author__id", "author__name")[1:]),
        lambda: [(book.author.name, [tag.name for tag in book.tags.all()]) for book in books.prefetch_related("tags")],
        lambda: (books.count(), books.exists(), books.filter(title="none").exists(), books.distinct()[:2].count()),
        lambda: list(authors.annotate(n=Count("books"), total=Sum("books__price")).filter(n__gt=0).values()),
        lambda: list(authors.annotate(has=Exists(of_author), first=Subquery(of_author.values("title")[:1])).values()),
        lambda: list(authors.exclude(books__tags__name="new").values()),
        lambda: list(books.annotate(rank=Window(fn.Rank(), order_by="price")).values_list("title", "rank")),
        lambda: list(books.order_by().values_list("title").union(authors.order_by().values_list("name")).order_by("title")),
    ]  # fmt: skip


@pytest.fixture
def books(ada):
    Tag.objects.all().delete()
    tag = Tag.objects.create(name="new")
    Author.objects.create(name="Bob")
    for number in range(3):
        Book.objects.create(author=ada, title=f"book {number}", price=number).tags.add(tag)


@pytest.mark.parametrize("use_tz, zone", [(True, None), (True, "Asia/Kathmandu"), (False, None)])
def test_querysets(server, add_alias, books, use_tz, zone):
    with override_settings(USE_TZ=use_tz):
        ours, stock = add_alias(TIME_ZONE=zone), add_alias("stock", TIME_ZONE=zone)
        things = Everything.objects.using(ours)
        things.all().delete()
        for row in ROWS:
            if use_tz and row:
                row = row | {"moment": timezone.make_aware(row["moment"], UTC)}
            things.create(**row)
            for field in row.keys() - {"data"}:
                found = [Everything.objects.using(alias).filter(**{field: row[field]}) for alias in (ours, stock)]
                assert cached(server, found[0].count, ours) == found[1].count(), field
        for read, read_stock in zip(querysets(ours), querysets(stock), strict=True):
            expected = repr(read_stock())
            assert repr(read()) == expected
            assert repr(cached(server, read, ours)) == expected


@pytest.mark.parametrize("value", PARAMETERS, ids=repr)
def test_a_parameter_has_the_type_that_the_driver_gives_it(server, value):
    for sql, params in [
        ("SELECT %s AS a, %s = '1.0' AS b, CONCAT(%s, '%%') AS c FROM shop_author", [value] * 3),
        ("SELECT COALESCE(%(a)s, NULL) AS a FROM shop_author WHERE id IN %(b)s", {"a": value, "b": (1, 2)}),
    ]:
        assert repr(cached(server, lambda: run(sql, params))) == repr(run(sql, params, "stock"))  # noqa: B023


def test_bytes_as_a_parameter():
    sql = "SELECT HEX(%s), %s = 'A' FROM shop_author"
    assert run(sql, [b"\xff'", b"a"]) == run(sql, [b"\xff'", b"a"], "stock")


def test_columns_of_a_legacy_table(server, cleanup):
    run(
        "CREATE TABLE legacy (id INT(5) ZEROFILL PRIMARY KEY, a BIT(9), b ENUM('x'), c SET('x', 'y'), d YEAR, e FLOAT, "
        "f TIMESTAMP(2) NULL, g DATE, h DATETIME, i BINARY(2), j CHAR(2) CHARSET latin1, k POINT)"
    )
    cleanup.callback(run, "DROP TABLE legacy")
    run(
        "INSERT IGNORE INTO legacy VALUES (1, 300, 'x', 'x,y', 2024, 0.1, '2024-01-02 03:04:05.6', '0000-00-00', "
        "'0000-00-00', 'a', 'é', POINT(1, 2))"
    )
    sql = "SELECT *, NULL FROM legacy"
    assert repr(cached(server, lambda: run(sql))) == repr(run(sql, alias="stock"))


def test_a_value_that_the_driver_cannot_convert():
    for alias in ["default", "default", "stock"]:
        with pytest.raises(ValueError), connections[alias].cursor() as cursor:
            cursor.execute("SELECT SEC_TO_TIME(id * 100000) FROM shop_author")
        # PyMySQL leaves the rest of the result unread.
        connections[alias].close()


def test_cursor(server, books):
    def use(alias):
        with connections[alias].cursor() as cursor:
            seen = [cursor.execute("SELECT b.id, a.id, price * 2 FROM shop_book b, shop_author a ORDER BY 1, 2")]
            seen += [cursor.rowcount, cursor.fetchone(), cursor.fetchmany(), cursor.fetchmany(2), cursor.rownumber]
            cursor.scroll(-1)
            seen += [list(cursor), cursor.fetchone(), cursor.fetchall(), cursor.fetchmany(3), cursor.nextset()]
            seen += [[column[0] for column in cursor.description], pickle.loads(pickle.dumps(cursor.description))]
            return [*seen, cursor.description, cursor.warning_count, cursor.arraysize]

    assert cached(server, lambda: use("default")) == use("stock")


def test_a_cursor_takes_turns_between_the_cache_and_mysql():
    with connections["default"].cursor() as cursor:
        for name in ["Ada", "Eve"]:
            cursor.execute("SELECT name FROM shop_author")
            assert cursor.fetchall() == ((name,),)
            cursor.execute("UPDATE shop_author SET name = 'Eve'")
            assert (cursor.rowcount, cursor.description) == (1, None)


def test_introspection():
    def describe(database):
        with database.cursor() as cursor:
            return database.introspection.get_table_description(cursor, "shop_book")

    assert describe(connections["default"]) == describe(connections["stock"])


@pytest.mark.parametrize(
    "sql, params",
    [
        ("SELECT nothing FROM shop_author", None),
        ("SELECT id FROM nothing", None),
        ("SELECT id FROM shop_author WHERE id = ?", None),
        ("SELECT id FROM shop_author WHERE id = %s", []),
        ("SELECT id FROM shop_author WHERE id = %s", [float("nan")]),
        ("SELECT id + 18446744073709551615 FROM shop_author", None),
    ],
)
def test_errors(sql, params):
    errors = []
    for alias in ["default", "stock"]:
        # Django does not know the class of PyMySQL's error for NaN, so it is not always one of Django's.
        with pytest.raises(Exception, match=r"nothing|syntax|not enough arguments|nan|out of range") as error:
            run(sql, params, alias)
        errors.append((error.type, repr(error.value)))
    assert errors[0] == errors[1]


def test_the_query_log_and_wrappers_see_a_hit(server):
    def observe(alias):
        seen = []

        def wrapper(execute, *arguments):
            seen.append(arguments[:3])
            return execute(*arguments)

        with CaptureQueriesContext(connections[alias]) as log, connections[alias].execute_wrapper(wrapper):
            list(Author.objects.using(alias).filter(name=AWKWARD, id__gt=0))
        return seen, [query["sql"] for query in log]

    assert cached(server, lambda: observe("default")) == observe("stock")
