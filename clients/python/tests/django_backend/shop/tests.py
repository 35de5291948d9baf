"""Run by Django's test runner, on a database that the module does not follow."""

from django.test import TestCase, TransactionTestCase

from shop.models import Author


class Cases:
    def test_only_the_test_database_is_read(self):
        for expected in [[], ["in a test"]]:
            with self.assertNumQueries(1):
                self.assertEqual(list(Author.objects.values_list("name", flat=True)), expected)
            Author.objects.create(name="in a test")


class InTransaction(Cases, TestCase):
    pass


class OutsideTransaction(Cases, TransactionTestCase):
    pass
