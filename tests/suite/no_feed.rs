//! An entry that no feed watches lives only as long as the staleness bound.

use std::time::{Duration, Instant};

use testbed::{Rig, Setup};

const BOUND: Duration = Duration::from_millis(400);

/// Reads until `is_new`, and asserts that no read begun later than the bound after the change was old.
#[track_caller]
pub fn assert_seen_within(bound: Duration, mut is_new: impl FnMut() -> bool) {
    let changed = Instant::now();
    testbed::wait_until("the change shows", || {
        let (age, is_new) = (changed.elapsed(), is_new());
        assert!(is_new || age <= bound, "a read {age:?} after the change was stale");
        is_new
    });
}

fn unfed(sql: &str) -> Rig {
    let sql = format!("REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM cache; {sql}");
    Setup { sql: &sql, config: "mycache.max-stale-ms 400", ..Setup::default() }.start()
}

#[test]
fn rows_and_absences_live_only_the_bound_and_status_says_why() {
    let mut rig = unfed("DO 0");
    rig.client.run("MYCACHE.MGET t 1 2");
    assert!(rig.client.number("PTTL mycache:t:{1}") <= 400);
    rig.client.run("PERSIST mycache:t:{1}");
    rig.db.run("UPDATE t SET id = 2");
    assert_seen_within(BOUND, || (rig.client.v("t 1"), rig.client.v("t 2")) == (None, Some(1)));
    let status = rig.client.status("t");
    assert_eq!(
        [&status["mode"], &status["lifetime_ms"], &rig.client.status("")["health"]],
        ["none", "400", "degraded"]
    );
    assert!(rig.redis.log().contains(&status["reason"]));
}

#[test]
fn schema_changes_show_within_the_bound() {
    let mut rig = unfed("CREATE TABLE i (id INT PRIMARY KEY, hid INT INVISIBLE); INSERT INTO i VALUES (1)");
    for table in ["t", "i"] {
        rig.client.row(&format!("{table} 1"));
        rig.db.run(&format!("ALTER TABLE {table} ADD w INT DEFAULT 5"));
        assert_seen_within(BOUND, || rig.client.text(&format!("MYCACHE.GET {table} 1")).ends_with("w 5"));
    }
    rig.db.run("ALTER TABLE t ADD x INT");
    assert_seen_within(BOUND, || rig.client.try_run("MYCACHE.GET t 1 FIELDS 1 x").is_ok());
    rig.db.run("DROP TABLE t");
    assert_seen_within(BOUND, || {
        rig.client.try_run("MYCACHE.GET t 1").is_err_and(|error| error.starts_with("NOTABLE"))
    });
}
