"""Runs Django's TestCase classes outside a transaction, and compares each read that the cache serves with MySQL."""

import logging
import os
import re
from collections import Counter
from pathlib import Path

from django.core.management import call_command
from django.db import connection, connections
from django.test import TestCase, TransactionTestCase
from django.test.runner import DiscoverRunner
from django.test.testcases import TestData

from mycache.django.reader import Reader

WRITE = re.compile(r"\s*(?:INSERT(?: IGNORE)? INTO|UPDATE|DELETE(?: `\w+`)? FROM) `?(\w+)", re.IGNORECASE)
# As from a sliced Prefetch without an ordering. MySQL may number those rows in any way.
UNORDERED_NUMBERING = re.compile(r"ROW_NUMBER\(\) OVER \(PARTITION BY [`\w.]+\)")
KEPT_TABLES = {"django_content_type", "auth_permission", "django_site", "django_migrations"}
counts = Counter()


class Data:
    """Stands in for the rollback after each test: a class's data is made again if a test has written."""

    def __init__(self):
        self.owner = None
        self.written = set()

    def watch(self, execute, sql, params, many, context):
        if write := WRITE.match(str(sql)):
            self.owner = None
            self.written.add((context["connection"].alias, write[1]))
        return execute(sql, params, many, context)

    def clear(self):
        for alias in {alias for alias, _ in self.written}:
            # Under its own alias, Django would forbid this connection to a test that does not list that database.
            database = connections[alias].copy("cleaner")
            tables = {table for own, table in self.written if own == alias} - KEPT_TABLES
            with database.constraint_checks_disabled(), database.cursor() as cursor:
                for table in tables & set(database.introspection.table_names()):
                    cursor.execute(f"DELETE FROM `{table}`")
            database.close()
        self.owner, self.written = None, set()

    def load(self, case):
        if self.owner is case:
            return
        self.clear()
        for alias in case._databases_names(include_mirrors=False) if case.fixtures else []:
            call_command("loaddata", *case.fixtures, verbosity=0, database=alias)
        before = dict(vars(case))
        case.setUpTestData()
        for name, value in list(vars(case).items()):
            if value is not before.get(name):
                setattr(case, name, TestData(name, value))
        self.owner = case


def differs_only_in_ties(cursor, sql, params, rows):
    """MySQL orders rows that ORDER BY finds equal in any way, and for a temporary table differently each time."""
    if not rows or not sql.endswith((" ASC", " DESC")):
        return False
    orders = [list(map(repr, rows))]
    for direction in ["ASC", "DESC"]:
        cursor.execute(sql + "".join(f", {n + 1} {direction}" for n in range(len(rows[0]))), params)
        orders.append(list(map(repr, cursor.fetchall())))
    # Where ties that are broken in opposite ways have given the same rows so far, every valid order has those rows.
    starts = [[Counter(order[: n + 1]) for order in orders] for n in range(max(map(len, orders)))]
    return starts[-1][0] == starts[-1][1] and all(ours == up for ours, up, down in starts if up == down)


def read_and_compare(reader, statement, params, read=Reader.read):
    result = read(reader, statement, params)
    counts["served" if result else "sent to MySQL"] += 1
    if not result:
        print(f"\nNOT SERVED: {statement.sql}")
    else:
        cursor = reader._database.stock_cursor()
        cursor.execute(statement.sql, params)
        ours = (result._rows, [column[0] for column in result.description])
        theirs = (tuple(cursor.fetchall()), [column[0] for column in cursor.description])
        if repr(ours) == repr(theirs):
            return result
        if ours[1] == theirs[1] and differs_only_in_ties(cursor, statement.sql, params, result._rows):
            counts["with ties in another order"] += 1
        elif ours[1] == theirs[1] and len(ours[0]) == len(theirs[0]) and UNORDERED_NUMBERING.search(statement.sql):
            counts["numbered in another order"] += 1
        else:
            counts["different"] += 1
            print(f"\nDIFFERENT: {result._executed}\n  cache: {ours}\n  MySQL: {theirs}")
    return result


class Runner(DiscoverRunner):
    def run_suite(self, suite, **options):
        data = Data()
        set_up = TransactionTestCase._fixture_setup.__func__
        TransactionTestCase._fixture_setup = classmethod(lambda case: (data.clear(), set_up(case)))
        TestCase._databases_support_transactions = classmethod(lambda _: False)
        TestCase._fixture_setup = classmethod(lambda case: data.load(case))
        TestCase._fixture_teardown = lambda _: None
        for database in connections.all():
            database.execute_wrappers.append(data.watch)
        Reader.read = read_and_compare
        logging.getLogger("mycache.django").setLevel(logging.DEBUG)
        logging.getLogger("mycache.django").addHandler(logging.StreamHandler())

        result = super().run_suite(suite, **options)

        failed = sorted(test.id() for test, _ in result.failures + result.errors)
        Path(os.environ["FAILURES"]).write_text("".join(f"{name}\n" for name in failed))
        print(
            f"SUMMARY: {connection.settings_dict['ENGINE']}: {result.testsRun} tests, {len(result.skipped)} skipped, "
            f"{len(failed)} failed; reads: {dict(counts)}"
        )
        return result
