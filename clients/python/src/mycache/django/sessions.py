"""Makes the query that loads a session cacheable.

It asks for `expire_date > now`, so no two are alike. The cache is asked for the session whatever its expiry,
and the dates are compared here.
"""

import re
from datetime import datetime
from typing import Any, NamedTuple

from mycache.django.values import Rows

_LOAD = re.compile(
    r"SELECT (?P<columns>(?:`\w+`\.`\w+`(?:, )?)+) FROM (?P<table>`\w+`) "
    r"WHERE \((?P<expiry>(?P=table)\.`expire_date`) > %s AND (?P<key>(?P=table)\.`session_key` = %s)\) LIMIT 21"
)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{6})?")


class SessionLoad(NamedTuple):
    """The query without its condition on the expiry."""

    sql: str
    params: tuple[Any]
    expiry_column: int
    now: str

    def unexpired(self, rows: Rows) -> Rows | None:
        """Gives `None` if the table is not like that of Django's sessions after all."""
        if len(rows) > 1 or not all(isinstance(row[self.expiry_column], datetime) for row in rows):
            return None
        return tuple(row for row in rows if row[self.expiry_column] > datetime.fromisoformat(self.now))


def recognise(sql: str, params: Any) -> SessionLoad | None:
    if "`expire_date` > " not in sql or not (load := _LOAD.fullmatch(sql)):
        return None
    columns, (now, key) = load["columns"].split(", "), params
    if load["expiry"] not in columns or not _MOMENT.fullmatch(str(now)):
        return None
    by_key = f"SELECT {load['columns']} FROM {load['table']} WHERE {load['key']} LIMIT 21"
    return SessionLoad(by_key, (key,), columns.index(load["expiry"]), str(now))
