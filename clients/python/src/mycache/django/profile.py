"""Where a MySQL connection leads, and whether it reads as the module's connections do."""

import time
from dataclasses import dataclass, field
from typing import Any

#: Seconds until a profile is read again, because the address may lead to another server by then.
LIFETIME = 10.0

# The module's connections have the server's global values of these.
_SETTINGS = (
    "time_zone lc_time_names div_precision_increment default_week_format group_concat_max_len max_sort_length "
    "max_join_size sql_auto_is_null"
)
_MARIADB_SETTINGS = "old_mode default_regex_flags max_recursive_iterations system_versioning_asof"
_MYSQL_SETTINGS = (
    "block_encryption_mode cte_max_recursion_depth windowing_use_high_precision default_collation_for_utf8mb4"
)
# They have these whatever the global values are.
_FIXED = {
    "autocommit": "1",
    "completion_type": "'NO_CHAIN'",
    "sql_select_limit": "18446744073709551615",
    "character_set_client": "'utf8mb4'",
    "character_set_results": "'utf8mb4'",
    "collation_connection": "CONVERT(COLLATION(CONVERT('' USING utf8mb4)) USING ascii)",
}
_WRITE_MODES = (
    "STRICT_TRANS_TABLES STRICT_ALL_TABLES TRADITIONAL ERROR_FOR_DIVISION_BY_ZERO NO_AUTO_CREATE_USER "
    "NO_AUTO_VALUE_ON_ZERO NO_ENGINE_SUBSTITUTION NO_DIR_IN_CREATE SIMULTANEOUS_ASSIGNMENT"
)
_ZERO_DATE_MODES = frozenset(["NO_ZERO_DATE", "NO_ZERO_IN_DATE"])


@dataclass(frozen=True)
class Profile:
    #: As `mysql_server` in `MYCACHE.STATUS`.
    server: str
    database: str | None
    #: The settings under which it may get other results than the module.
    differences: tuple[str, ...]
    #: Whether it has the global rules for zero dates. The `init_command` in Django's manual changes those on MySQL.
    has_global_date_rules: bool
    has_backslash_escapes: bool
    #: Django's `mysql_server_data`, which every new thread would otherwise connect for.
    server_data: dict[str, Any]
    expires: float = field(default_factory=lambda: time.monotonic() + LIFETIME)

    @property
    def is_current(self) -> bool:
        return time.monotonic() < self.expires


def read_profile(cursor: Any, server_data: dict[str, Any]) -> Profile:
    is_mariadb = "mariadb" in server_data["version"].lower()
    settings = _SETTINGS.split() + (_MARIADB_SETTINGS if is_mariadb else _MYSQL_SETTINGS).split()
    wanted = {name: f"@@global.{name}" for name in settings} | _FIXED
    tests = {name: f"@@session.{name} <=> {value}" for name, value in wanted.items()}
    isolation = "tx_isolation" if is_mariadb else "transaction_isolation"
    tests[isolation] = f"@@session.{isolation} <> 'READ-UNCOMMITTED'"
    uuid = "NULL" if is_mariadb else "@@server_uuid"
    cursor.execute(
        f"SELECT CONCAT_WS(' ', CONCAT(@@hostname, ':', @@port), @@datadir, @@server_id, {uuid}), DATABASE(), "
        f"@@session.sql_mode, @@global.sql_mode, {', '.join(tests.values())} LIMIT 1"
    )
    server, database, own_mode, global_mode, *outcomes = cursor.fetchone()
    differences = [name for name, is_met in zip(tests, outcomes, strict=True) if not is_met]

    own_flags, global_flags = (set(mode.split(",")) - {""} for mode in (own_mode, global_mode))
    # This flag only turns results into errors, and a statement that fails in the module goes to MySQL.
    global_flags -= {"ONLY_FULL_GROUP_BY"} - own_flags
    unshared = own_flags ^ global_flags
    differences += [
        f"sql_mode ({flag})" for flag in sorted(unshared.difference(_WRITE_MODES.split(), _ZERO_DATE_MODES))
    ]
    return Profile(
        server=server,
        database=database,
        differences=tuple(differences),
        has_global_date_rules=unshared.isdisjoint(_ZERO_DATE_MODES),
        has_backslash_escapes="NO_BACKSLASH_ESCAPES" not in own_flags,
        server_data=server_data,
    )
