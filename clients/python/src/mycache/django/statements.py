"""What a statement may do, judged by its text before the parameters are filled in.

Words inside quotes are taken for SQL too. That errs on the safe side: it can only cost a hit or a SYNC.
"""

import functools
import re
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    SELECT = auto()
    #: Changes rows, as part of the transaction if there is one.
    CHANGE = auto()
    #: Commits at once, even inside a transaction.
    DDL = auto()
    #: Has no bearing on later reads.
    NEUTRAL = auto()
    SETTING = auto()
    BEGIN = auto()
    END = auto()
    LOCK = auto()
    UNLOCK = auto()
    #: May do anything, such as make a temporary table that hides a real one.
    UNKNOWN = auto()


class Statement(NamedTuple):
    sql: str
    kind: Kind
    #: Whether it is worth offering to the module, which has the last word.
    may_be_cached: bool = False
    #: Whether it calls no function that could write, or that treats zero dates according to `sql_mode`.
    is_plain: bool = False
    #: Whether it asks about the statement before it, as `FOUND_ROWS()` does.
    looks_back: bool = False

    @property
    def may_write(self) -> bool:
        return not self.is_plain


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


_LEAD = _pattern(r"(?:[\s(]|/\*(?!M?!).*?\*/|(?:--\s|#)[^\n]*)*+")
# The first that matches counts.
_STARTS = [
    (_pattern(r"(?:INSERT|UPDATE|DELETE|REPLACE)\b|WITH\b.*\b(?:UPDATE|DELETE)\b"), Kind.CHANGE),
    (_pattern(r"(?:SELECT|WITH|DO)\b.*\bGET_LOCK\b"), Kind.UNKNOWN),
    (_pattern(r"(?:SELECT|WITH)\b"), Kind.SELECT),
    (_pattern(r"(?:SHOW|EXPLAIN|DESCRIBE|DESC|DO|SAVEPOINT|RELEASE|ROLLBACK\s+TO)\b"), Kind.NEUTRAL),
    (_pattern(r"SET\s+FOREIGN_KEY_CHECKS\s*=\s*[01]$"), Kind.NEUTRAL),
    (_pattern(r"SET\s+(?:ROLE|STATEMENT|TRANSACTION)\b|CREATE\b.*\bTEMPORARY\b"), Kind.UNKNOWN),
    (_pattern(r"(?:SET|USE)\b"), Kind.SETTING),
    (_pattern(r"(?:CREATE|ALTER|DROP|RENAME|TRUNCATE|ANALYZE|OPTIMIZE|LOAD)\b"), Kind.DDL),
    (_pattern(r"BEGIN(?:\s+WORK)?$|START\s+TRANSACTION\b"), Kind.BEGIN),
    (_pattern(r"(?:COMMIT|ROLLBACK)(?:\s+WORK)?$"), Kind.END),
    (_pattern(r"LOCK\s+TABLES?\b"), Kind.LOCK),
    (_pattern(r"UNLOCK\s+TABLES?$"), Kind.UNLOCK),
]
_FROM = _pattern(r"\bFROM\b")
_LOOK_BACK = _pattern(
    r"\b(?:FOUND_ROWS|ROW_COUNT)\s*\(|@@[\w.]*(?:warning|error)_count|\bSHOW\s+(?:WARNINGS|ERRORS|COUNT)\b"
)
_BEFORE_PARENTHESIS = _pattern(r"(\b\w++|`|\*/)\s*\(")
_KEYWORDS = (
    "ALL AND ANY AS BETWEEN BINARY BY CASE DISTINCT ELSE EXCEPT EXISTS FROM HAVING IN INTERSECT JOIN LIKE NOT ON OR "
    "OVER SELECT THEN UNION USING WHEN WHERE XOR"
)
_PLAIN_FUNCTIONS = (
    "ABS AVG CHAR_LENGTH COALESCE CONCAT CONCAT_WS COUNT CURRENT_TIMESTAMP FOUND_ROWS JSON_CONTAINS JSON_EXTRACT "
    "JSON_UNQUOTE LAST_INSERT_ID LOWER MAX MIN NOW NULLIF RAND RANK ROUND ROW_COUNT ROW_NUMBER SUM UPPER"
)
_PLAIN_WORDS = frozenset(_KEYWORDS.split() + _PLAIN_FUNCTIONS.split())
_LONGEST_REMEMBERED = 8192


def classify(sql: object) -> Statement:
    if not isinstance(sql, str):
        return Statement("", Kind.UNKNOWN)
    return _classify_remembered(sql) if len(sql) <= _LONGEST_REMEMBERED else _classify(sql)


def _classify(sql: str) -> Statement:
    kinds = [_kind(part) for part in sql.rstrip("; \t\r\n").split(";")]
    is_known = len(kinds) == 1 or set(kinds) == {Kind.SETTING}
    kind = kinds[0] if is_known else Kind.UNKNOWN
    if kind in (Kind.CHANGE, Kind.DDL, Kind.UNKNOWN):
        return Statement(sql, kind)
    looks_back = bool(_LOOK_BACK.search(sql))
    # A SELECT without a table is usually a health check. The module would take `?` for a parameter.
    may_be_cached = kind is Kind.SELECT and bool(_FROM.search(sql)) and "?" not in sql and not looks_back
    is_plain = all(word.upper() in _PLAIN_WORDS for word in _BEFORE_PARENTHESIS.findall(sql))
    return Statement(sql, kind, may_be_cached, is_plain, looks_back)


_classify_remembered = functools.lru_cache(maxsize=1024)(_classify)


def _kind(sql: str) -> Kind:
    start = _LEAD.sub("", sql, count=1).rstrip()
    return next((kind for pattern, kind in _STARTS if pattern.match(start)), Kind.UNKNOWN)
