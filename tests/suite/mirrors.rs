//! A mirror becomes whole again after any DDL, and `health` says while it is not.

use testbed::{Rig, Setup, wait_until};

use crate::catalog::use_catalog;

const ROWS: u64 = 500;

fn mirrored(sql: &str, preload: bool) -> Rig {
    let mut rig = Rig::new(&format!("{}; {sql}", Rig::rows_up_to(ROWS)));
    use_catalog(&mut rig, &format!("[table.t]\non_change = 'mirror'\npreload = {preload}"));
    rig.client.run("MYCACHE.WARM t");
    wait_until_whole(&mut rig);
    rig
}

#[track_caller]
fn wait_until_whole(rig: &mut Rig) {
    rig.client.run("MYCACHE.SYNC");
    wait_until("the mirror is whole", || {
        let status = rig.client.status("");
        status["health"] == "ok" && status["mirrors_incomplete"] == "0" && status["warm_state"] == "done"
    });
    let misses = rig.client.stat("misses");
    (1..=ROWS as i64).step_by(7).for_each(|id| rig.assert_current("t", id));
    assert_eq!(rig.client.stat("misses"), misses);
}

#[track_caller]
fn wait_for_reason(rig: &mut Rig, reason: &str) {
    wait_until(reason, || rig.client.status("")["health_reason"].contains(reason));
    let status = rig.client.status("");
    assert_eq!((&*status["health"], &*status["mirrors_incomplete"]), ("degraded", "1"));
    assert!(status["health_reason"].contains("the mirror of app.t is incomplete"), "{status:?}");
}

#[test]
fn a_mirror_recovers_from_a_run_of_ddl() {
    let mut rig = mirrored("CREATE TABLE u (PRIMARY KEY (id)) SELECT id, -v AS v FROM t", true);
    for _ in 0..5 {
        rig.db.run("ALTER TABLE t ADD a INT, ADD b INT, ADD c INT");
        wait_until_whole(&mut rig);
        rig.db.run("ALTER TABLE t DROP COLUMN a; ALTER TABLE t DROP COLUMN b; ALTER TABLE t DROP COLUMN c");
        wait_until_whole(&mut rig);
        rig.db.run("RENAME TABLE t TO old; RENAME TABLE u TO t; RENAME TABLE old TO u");
        wait_until_whole(&mut rig);
    }
}

#[test]
fn a_mirror_waits_for_its_table_to_come_back() {
    for preload in [true, false] {
        let mut rig = mirrored("DO 0", preload);
        for (away, back) in [
            ("RENAME TABLE t TO old", "RENAME TABLE old TO t"),
            ("ALTER TABLE t DROP PRIMARY KEY", "ALTER TABLE t ADD PRIMARY KEY (id)"),
        ] {
            rig.db.run(away);
            wait_for_reason(&mut rig, "waiting for the table: ");
            rig.db.run(back);
            wait_until_whole(&mut rig);
        }
    }
}

#[test]
fn a_flushed_mirror_is_incomplete_until_it_is_warmed_whole_or_no_longer_mirrored() {
    let mut rig = mirrored("DO 0", true);
    rig.client.run("MYCACHE.FLUSH t");
    wait_for_reason(&mut rig, "by FLUSH");
    rig.client.run("MYCACHE.WARM t LIMIT 10");
    wait_for_reason(&mut rig, "with no LIMIT");
    rig.client.run("MYCACHE.WARM t");
    wait_until_whole(&mut rig);
    rig.client.run("FLUSHALL");
    wait_for_reason(&mut rig, "by a flush of Redis");
    use_catalog(&mut rig, "");
    assert_eq!(rig.client.stat("mirrors_incomplete"), 0);
}

#[test]
fn a_mirror_is_told_by_its_name_as_the_server_compares_names() {
    let mut rig = mirrored("DO 0", true);
    rig.client.refused("NOTABLE", "MYCACHE.GET T 1");
    assert_eq!(rig.client.stat("mirrors_incomplete"), 0);

    let (sql, mysqld) = (Rig::rows_up_to(ROWS), Some(&["--lower-case-table-names=1"][..]));
    let mut rig = Setup { sql: &sql, mysqld, ..Setup::default() }.start();
    use_catalog(&mut rig, "[table.T]\non_change = 'mirror'\npreload = true");
    rig.redis.add_config(&format!("mycache.catalog {}", rig.redis.path("catalog.toml").display()));
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    wait_until_whole(&mut rig);
    assert_eq!(rig.client.status("t")["warm_state"], "done");
    rig.db.run("RENAME TABLE t TO old");
    wait_for_reason(&mut rig, "waiting for the table: ");
    rig.db.run("RENAME TABLE old TO t");
    wait_until_whole(&mut rig);
}
