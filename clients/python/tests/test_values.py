"""Values go in and come out as they do with mysqlclient and PyMySQL."""

import enum
import os
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pymysql
import pytest

COLUMNS = [
    ("TINYINT(1)", "1", "-128"),
    ("SMALLINT", "-32768"),
    ("MEDIUMINT UNSIGNED", "16777215"),
    ("INT(5) ZEROFILL", "42", "0"),
    ("BIGINT", "-9223372036854775808", "9007199254740993"),
    ("BIGINT UNSIGNED", "18446744073709551615"),
    ("YEAR", "0", "2155"),
    ("DECIMAL(65, 30)", "-12345678901234567890123456789012345.000000001", "0"),
    ("DECIMAL(6, 2) ZEROFILL", "1.5"),
    ("DECIMAL(9, 0)", "7"),
    ("FLOAT", "1.1", "-3e20"),
    ("FLOAT(7, 3)", "1234.5678"),
    ("DOUBLE", "0.1", "1e300", "2"),
    ("BIT(1)", "0", "1"),
    ("BIT(64)", "18446744073709551615"),
    ("BINARY(4)", "x'0102'"),
    ("VARBINARY(9)", "x'ff000d0a'", "''", "'text'"),
    ("TINYBLOB", "x'80'"),
    ("LONGBLOB", "REPEAT(x'ff', 70000)"),
    ("CHAR(4) COLLATE utf8mb4_bin", "'é😀'", "''"),
    ("VARCHAR(9) CHARACTER SET latin1", "'é€'"),
    ("VARCHAR(9) CHARACTER SET utf16", "'é😀'"),
    ("TEXT", "'a\\r\\nb\\0'", "REPEAT('😀', 3000)"),
    ("ENUM('a', 'é')", "'é'", "''"),
    ("ENUM('a') CHARACTER SET binary", "'a'"),
    ("SET('x', 'y', 'z')", "'x,z'", "''"),
    ("JSON", '\'{"b": [1.50,  "é"]}\'', "'null'", "'18446744073709551615'"),
    ("DATE", "'2024-02-29'", "'0001-01-01'", "'0000-00-00'", "'2024-00-15'"),
    ("DATETIME", "'9999-12-31 23:59:59'", "'2024-01-02'", "'0000-00-00 00:00:00'"),
    ("DATETIME(2)", "'2024-01-02 03:04:05.12'"),
    ("DATETIME(6)", "'1000-01-01 00:00:00.000001'"),
    ("TIMESTAMP(3)", "'2024-01-02 03:04:05.120'", "NULL", "'0000-00-00 00:00:00'"),
    ("TIME", "'-838:59:59'", "'00:00:00'", "'100:34:56'"),
    ("TIME(1)", "'-00:00:00.1'"),
    ("TIME(6)", "'-100:00:00.000001'", "'01:02:03.5'"),
    ("GEOMETRY", "ST_GeomFromText('LINESTRING(0 0, 1 1)')"),
    ("POINT", "POINT(1, 2)"),
]
MARIADB_COLUMNS = [
    ("UUID", "'123e4567-e89b-12d3-a456-426614174000'"),
    ("INET6", "'2001:db8::'"),
    ("INET4", "'10.1.0.0'"),
    ("TEXT COMPRESSED", "REPEAT('z', 5000)"),
]
ROWS = range(5)
# PyMySQL gives these rows' impossible dates as text.
ROWS_WITH_ZERO_DATES = {2, 3}
EXPRESSIONS = """SELECT COUNT(*) a, SUM(id) b, AVG(id) c, MAX(weight) d, NULL e, 1.50 f, 1e0 g, 'é' h, x'ff' i, 1 = 1 j,
    CAST('2024-01-02' AS DATE) k, CAST('-1:2:3' AS TIME) l, GROUP_CONCAT(name ORDER BY id) m, JSON_OBJECT('a', 1) n,
    CAST('a' AS BINARY) o, CAST(-1 AS UNSIGNED) p, MAX(price) / 3 q, BIT_OR(id) r, JSON_EXTRACT('[1]', '$[0]') s,
    CAST('2024-01-02' AS DATETIME) + INTERVAL 1 MICROSECOND t, JSON_UNQUOTE('"é"') u, UNHEX('ff') v FROM items"""


@pytest.fixture(scope="module")
def wide(database):
    columns = COLUMNS + (MARIADB_COLUMNS if database.is_mariadb else [])
    database("SET sql_mode = ''")
    definitions = ", ".join(f"c{index} {kind} NULL" for index, (kind, *_) in enumerate(columns))
    database(f"CREATE TABLE wide (id INT PRIMARY KEY, {definitions})")
    for row in ROWS:
        values = ", ".join(values[row] if row < len(values) else "NULL" for _, *values in columns)
        database(f"INSERT INTO wide VALUES ({row}, {values})")
    database("SET sql_mode = DEFAULT")


def exactly(rows):
    """1 equals 1.0 and Decimal("1.00"), but they are printed differently."""
    return [[(name, repr(value)) for name, value in row.items()] for row in rows]


def test_every_column_type_is_what_mysqlclient_gives(wide, db, any_cache):
    for id in ROWS:
        select = f"SELECT * FROM wide WHERE id = {id}"
        expected = exactly(db(select))
        assert exactly([any_cache.get("wide", id)]) == expected
        row, found, selected = any_cache.together([("get", "wide", id), ("find", "wide", {"id": id}), ("sql", select)])
        assert exactly([row]) == exactly(found) == exactly(selected) == expected


def test_expressions_are_what_mysqlclient_gives(db, cache):
    assert exactly(cache.sql(EXPRESSIONS)) == exactly(db(EXPRESSIONS))


def test_pymysql_gives_the_same(wide, cache):
    options = {"user": "root", "database": "py", "cursorclass": pymysql.cursors.DictCursor}
    with pymysql.connect(unix_socket=os.environ["MYSQL_SOCKET"], **options) as connection:
        cursor = connection.cursor()
        for select in [EXPRESSIONS, *(f"SELECT * FROM wide WHERE id = {id}" for id in {*ROWS} - ROWS_WITH_ZERO_DATES)]:
            cursor.execute(select)
            assert exactly(cache.sql(select)) == exactly(cursor.fetchall())


class Colour(enum.Enum):
    RED = "red"


PARAMETERS = [
    ("BOOL", True, 1),
    ("BIGINT UNSIGNED", 2**64 - 1, 2**64 - 1),
    ("DECIMAL(30, 10)", Decimal("-1E-9"), Decimal("-0.000000001")),
    ("DECIMAL(30, 0)", Decimal("1E+25"), Decimal(10**25)),
    ("DOUBLE", 1e-7 / 3, 1e-7 / 3),
    ("DATE", date(987, 1, 2), date(987, 1, 2)),
    ("DATETIME(6)", *[datetime.fromisoformat("2024-01-02 03:04:05.000006")] * 2),
    ("TIME(6)", time(1, 2, 3, 4), timedelta(0, 3723, 4)),
    ("TIME(6)", timedelta(microseconds=-1), timedelta(microseconds=-1)),
    ("TIME", timedelta(days=-3, seconds=5), timedelta(days=-3, seconds=5)),
    ("CHAR(36)", UUID(int=5), str(UUID(int=5))),
    ("VARBINARY(9)", b"\xff\0\r\n'", b"\xff\0\r\n'"),
    ("VARBINARY(9)", bytearray(b"\x80"), b"\x80"),
    ("VARBINARY(9)", memoryview(b"\x80"), b"\x80"),
    ("BIT(9)", b"\1\2", b"\1\2"),
    ("VARCHAR(9)", "é😀 ?'\\", "é😀 ?'\\"),
    ("VARCHAR(9)", "", ""),
    ("ENUM('red')", Colour.RED, "red"),
]


@pytest.fixture(scope="module")
def kinds(database):
    columns = (f"ADD c{index} {kind}, ADD KEY (c{index})" for index, (kind, *_) in enumerate(PARAMETERS))
    database(f"ALTER TABLE kinds {', '.join(columns)}")


def test_every_python_type_is_written_and_found(kinds, db, connect, server):
    # The client's own encoding is for the application's keys.
    cache = connect("standalone", server, encoding="latin-1", decode_responses=True)
    db("DELETE FROM kinds")
    cache.insert("kinds", {"id": 1} | {f"c{index}": given for index, (_, given, _) in enumerate(PARAMETERS)})
    cache.sync()
    for index, (_, given, stored) in enumerate(PARAMETERS):
        column = f"c{index}"
        expected = [{column: stored}]
        assert db(f"SELECT {column} FROM kinds") == expected
        assert cache.find("kinds", {column: given}, fields=[column]) == expected
        assert cache.sql(f"SELECT {column} FROM kinds WHERE {column} = ?", [given]) == expected


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (None, TypeError, "IS NULL"),
        ({"a": 1}, TypeError, "dict"),
        ([1], TypeError, "list"),
        (float("nan"), ValueError, "nan"),
        (Decimal("Infinity"), ValueError, "Infinity"),
        (datetime(2024, 1, 2, tzinfo=UTC), ValueError, "time zone"),
    ],
)
def test_a_value_that_mysql_cannot_take_is_refused(cache, value, error, cause):
    with pytest.raises(error, match=cause):
        cache.find("items", {"owner": value})


@pytest.mark.parametrize(
    ("statement", "parameters"),
    [
        (
            "SELECT price * ? a, id + ? b, id * ? c, id-? d FROM items WHERE id = ?",
            [Decimal("1.10"), 2**60, 0.5, -1, True],
        ),
        (
            "SELECT id FROM items WHERE (? IS NULL OR name = ?) AND weight > ? ORDER BY id LIMIT ?",
            [None, None, 1e-9, 3],
        ),
        ("SELECT COALESCE(?, id) a, GREATEST(id, ?) b, ? c FROM items WHERE id IN (?, ?)", [None, 10, "é", 9, 99]),
        ("SELECT '?''\\'?' `?`, \"?\" b /* ? ' */ FROM items # ? '\n WHERE name = ? -- ?\n AND id > ?", ["item 2", 1]),
        ("SELECT id FROM items WHERE UNHEX('ff00') IN (?, ?) AND id = ?", [b"\xff\0", b"\x80", 1]),
        ("SELECT id FROM items WHERE name = ? OR id = ?", ["x' OR 1 -- ?", 1]),
    ],
)
def test_a_statements_parameters_mean_what_they_do_with_mysqlclient(db, cache, statement, parameters):
    # In these statements, only a placeholder follows one of these characters and is not in a comment.
    for_driver = re.sub(r"(?<!/\* )(?<!# )(?<!-- )(?<=[ (-])\?", "%s", statement)
    assert exactly(cache.sql(statement, parameters)) == exactly(db(for_driver, parameters)) != []


def test_a_wrong_number_of_parameters_is_refused(cache):
    with pytest.raises(ValueError, match=r"has 2 \? for 1 parameter"):
        cache.sql("SELECT id FROM items WHERE id IN (?, ?)", 1)


def test_types_follow_ddl(db, cache):
    db("DROP TABLE IF EXISTS altered")
    db("CREATE TABLE altered (id INT PRIMARY KEY, v INT)")
    db("INSERT INTO altered VALUES (1, 5)")
    for kind, value in [("INT", 5), ("DECIMAL(3, 1)", Decimal("5.0")), ("BLOB", b"5.0"), ("TEXT", "5.0")]:
        db(f"ALTER TABLE altered MODIFY v {kind}")
        cache.sync()
        assert exactly([cache.get("altered", 1)]) == exactly([{"id": 1, "v": value}])
