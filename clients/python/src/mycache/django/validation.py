"""The system checks, which `migrate` and `check --database` run."""

from typing import Any

from django.core import checks
from django.db.backends.base.creation import TEST_DATABASE_PREFIX
from django.db.backends.mysql import validation


def is_test_database(settings: dict[str, Any]) -> bool:
    """The module follows the real database, so it is no news that this one is read without it."""
    return str(settings["NAME"]).startswith(settings["TEST"].get("NAME") or TEST_DATABASE_PREFIX)


class DatabaseValidation(validation.DatabaseValidation):
    connection: Any

    def check(self, **kwargs: Any) -> list[Any]:
        issues = super().check(**kwargs)
        settings, alias = self.connection.settings_dict, self.connection.alias
        if is_test_database(settings):
            return issues
        if not settings["AUTOCOMMIT"]:
            issues.append(_warning(f"Database '{alias}' is read without mycache: AUTOCOMMIT is off.", "W001"))
        elif obstacle := self.connection.reader.obstacle():
            issues.append(_warning(f"Database '{alias}' is read without mycache: {obstacle.rstrip('.')}.", "W001"))
        if settings["ATOMIC_REQUESTS"]:
            issues.append(
                _warning(
                    f"Database '{alias}' has ATOMIC_REQUESTS, so its views read without mycache.",
                    "W002",
                    hint="Mark the views that only read with transaction.non_atomic_requests.",
                )
            )
        return issues


def _warning(message: str, number: str, hint: str | None = None) -> checks.Warning:
    return checks.Warning(message, hint=hint, id=f"mycache.{number}")
