//! DDL that changes no value and no column keeps the entries.

use testbed::{Rig, Setup, is_mariadb};

use crate::catalog::use_catalog;
use crate::statement_rows::{Read, lost, lost_since};

#[test]
fn indexes_comments_and_counters_keep_rows_children_and_results_whose_order_is_fixed() {
    const SORTED: &str = "SELECT id FROM t WHERE v = ? ORDER BY id";
    const UNSORTED: &str = "SELECT id FROM t WHERE v = ? LIMIT 1";
    let mut rig = Rig::new(
        "CREATE TABLE c (id INT AUTO_INCREMENT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE); \
         INSERT INTO c VALUES (1, 1)",
    );
    use_catalog(&mut rig, &format!("[query.sorted]\nsql = '{SORTED}'\n[query.unsorted]\nsql = '{UNSORTED}'"));
    let reads =
        [Read::row("t", 1), Read::row("c", 1), Read::query("sorted", SORTED, 1), Read::query("unsorted", UNSORTED, 1)];
    for (ddl, expected) in [
        ("ALTER TABLE t ADD INDEX a (v), ALGORITHM = INPLACE, LOCK = NONE", "unsorted 1"),
        ("CREATE UNIQUE INDEX b ON t (v, id); ALTER TABLE t RENAME INDEX a TO d; DROP INDEX b ON t", "unsorted 1"),
        ("ALTER TABLE t COMMENT = 'people, mostly'", ""),
        ("ALTER TABLE t MODIFY v INT COMMENT 'a value'", ""),
        ("ALTER TABLE c AUTO_INCREMENT = 100; ANALYZE TABLE t; OPTIMIZE TABLE c", ""),
        ("CREATE TABLE IF NOT EXISTS t (other INT)", ""),
        ("ALTER TABLE t ENGINE = InnoDB", "unsorted 1"),
        ("ALTER TABLE t MODIFY v DECIMAL(5, 1) COMMENT 'a value'", "t 1, c 1, sorted 1, unsorted 1"),
    ] {
        assert_eq!(lost(&mut rig, &reads, ddl), expected, "{ddl}");
        // This loads the definition again, and must find nothing new in it.
        rig.client.refused("NOCOLUMN", "MYCACHE.GET t 1 FRESH FIELDS 1 missing");
        assert_eq!(lost_since(&mut rig, &reads[..1], ddl), "");
    }
    assert_eq!(lost(&mut rig, &reads[..2], "DELETE FROM t"), "t 1, c 1");
}

#[test]
fn a_new_index_ends_a_result_with_a_column_beside_an_aggregate() {
    const SUMMED: &str = "SELECT COUNT(*) AS n, MAX(v) AS most FROM t WHERE v >= ?";
    const LOOSE: &str = "SELECT COUNT(*) AS n, v FROM t WHERE v = ?";
    let mut rig = Setup { mysqld: Some(&["--sql-mode="]), ..Setup::default() }.start();
    use_catalog(&mut rig, &format!("[query.summed]\nsql = '{SUMMED}'\n[query.loose]\nsql = '{LOOSE}'"));
    let reads = [Read::query("summed", SUMMED, 1), Read::query("loose", LOOSE, 1)];
    assert_eq!(lost(&mut rig, &reads, "CREATE INDEX a ON t (v)"), "loose 1");
}

#[test]
fn ddl_that_only_looks_harmless_drops_the_table() {
    let mut rig =
        Setup { sql: "INSERT INTO t VALUES (2, 1000), (3, 1000)", is_proxied: true, ..Setup::default() }.start();
    rig.client.v("t 2");
    rig.proxy.stall_binlog();
    rig.db.run("SET sql_mode = ''; ALTER TABLE t MODIFY v TINYINT; ALTER TABLE t MODIFY v INT");
    rig.proxy.release();
    rig.client.run("MYCACHE.SYNC");
    assert_eq!(rig.client.v("t 2"), Some(127));
    if is_mariadb() {
        lost(&mut rig, &[Read::row("t", 2), Read::row("t", 3)], "ALTER IGNORE TABLE t ADD UNIQUE (v)");
    }
    let rekey = "DELETE FROM t WHERE id = 3; ALTER TABLE t DROP INDEX `PRIMARY`, ADD UNIQUE (id)";
    assert_eq!(lost(&mut rig, &[Read::row("t", 1)], rekey), "t 1");
}
