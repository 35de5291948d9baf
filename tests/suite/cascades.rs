//! Foreign-key actions change rows that the binlog does not show.

use testbed::{Rig, Setup};

/// `t` is the parent of `c`, which is the parent of `g`. `r` only restricts `t`.
pub fn family(action: &str) -> String {
    format!(
        "CREATE TABLE c (id INT PRIMARY KEY, p INT UNIQUE, FOREIGN KEY (p) REFERENCES t (id) {action}); INSERT INTO c VALUES (7, 1); \
         CREATE TABLE g (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES c (p) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO g VALUES (8, 1); \
         CREATE TABLE r (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES t (id)); INSERT INTO r VALUES (9, NULL)"
    )
}

pub const CASCADES: [(&str, &str); 5] = [
    ("ON DELETE CASCADE", "DELETE FROM t"),
    ("ON DELETE SET NULL", "DELETE FROM t"),
    ("ON UPDATE CASCADE", "UPDATE t SET id = 2"),
    ("ON UPDATE SET NULL", "UPDATE t SET id = 2"),
    ("ON DELETE CASCADE", "REPLACE INTO t VALUES (1, 5)"),
];

#[test]
fn every_action_reaches_children_and_grandchildren_of_an_unserved_parent() {
    for logging in ["binlog_row_image = FULL", "binlog_row_image = MINIMAL", "binlog_format = STATEMENT"] {
        for (action, change) in CASCADES {
            let sql = format!("{}; GRANT TRIGGER ON app.* TO cache; SET {logging}", family(action));
            let mut rig = Setup { sql: &sql, config: "mycache.tables c,g,r", ..Setup::default() }.start();
            ["c 7", "g 8", "r 9"].iter().for_each(|row| _ = rig.client.row(row));
            rig.write("UPDATE t SET v = 3; INSERT INTO t VALUES (5, 5)");
            assert_eq!(rig.client.entries(), 3, "{logging}: a change that cascades nothing dropped rows");
            rig.write(&change.replace("FROM t", "FROM t WHERE id = 1").replace("id = 2", "id = 2 WHERE id = 1"));
            rig.assert_current("g", 8);
            rig.assert_current("c", 7);
            rig.client.hit("r 9");
        }
    }
}

#[test]
fn a_table_can_cascade_into_itself() {
    let mut rig = Rig::new(
        "ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE; INSERT INTO t VALUES (2, NULL), (3, 2), (4, 3)",
    );
    rig.client.v("t 4");
    rig.write("DELETE FROM t WHERE id = 2");
    assert_eq!(rig.client.row("t 4"), None);
}

#[test]
fn a_foreign_key_added_later_or_a_renamed_parent_is_noticed() {
    let mut rig = Rig::new(&family("ON UPDATE CASCADE"));
    rig.client.row("g 8");
    rig.write("CREATE TABLE top (id INT PRIMARY KEY); INSERT INTO top VALUES (1); ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES top (id) ON UPDATE CASCADE");
    rig.client.row("g 8");
    rig.write("RENAME TABLE top TO summit");
    rig.client.row("g 8");
    rig.write("UPDATE summit SET id = 3");
    assert_eq!(rig.client.text("MYCACHE.GET g 8"), "id 8 p 3");
}

#[test]
fn a_parent_that_the_account_cannot_see_counts_as_no_feed() {
    let mut rig = Rig::new(
        "CREATE TABLE other.top LIKE t; INSERT INTO other.top VALUES (1, 1); \
         CREATE TABLE other.mid (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES other.top (id) ON DELETE CASCADE); INSERT INTO other.mid VALUES (1); \
         ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES other.mid (id) ON DELETE CASCADE",
    );
    assert_eq!(rig.client.v("t 1"), Some(1));
    let status = rig.client.status("t");
    assert!(status["mode"] == "none" && status["reason"].contains("other.mid"), "{status:?}");
    rig.write("DELETE FROM other.top");
    assert_eq!(rig.client.v("t 1"), None);
    rig.write("GRANT REFERENCES ON other.* TO cache");
    assert_eq!(rig.client.status("t")["mode"], "binlog");
}

#[test]
fn a_delete_that_is_logged_as_an_update_still_cascades() {
    let versioning = if testbed::is_mariadb() { "WITH SYSTEM VERSIONING" } else { "" };
    let mut rig = Rig::new(&format!(
        "CREATE TABLE p (id INT PRIMARY KEY) {versioning}; INSERT INTO p VALUES (1); \
         ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE"
    ));
    rig.client.v("t 1");
    rig.write("DELETE FROM p");
    assert_eq!(rig.client.v("t 1"), None);
}
