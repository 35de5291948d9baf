//! Rows that are read again with no client waiting: refresh, mirror, and ahead of expiry.

use std::time::{Duration, Instant};

use testbed::{Rig, Setup, wait_until};

use crate::catalog::{try_catalog, use_catalog};
use crate::hooks::hooked;
use crate::limits::mget;

fn each_feed(sql: &str, policy: &str, test: impl Fn(&mut Rig)) {
    for mut rig in [Rig::new(sql), hooked(sql, "t")] {
        use_catalog(&mut rig, &format!("[table.t]\non_change = '{policy}'"));
        test(&mut rig);
    }
}

#[track_caller]
fn wait_for_hash(rig: &mut Rig, id: u32, v: &str) {
    wait_until(&format!("the hash of row {id} has v = '{v}'"), || {
        rig.client.text(&format!("HGET mycache:t:{{{id}}} v")) == v
    });
}

#[test]
fn refresh_reloads_changed_rows_that_were_cached_and_no_others() {
    each_feed("INSERT INTO t VALUES (2, 2)", "refresh", |rig| {
        rig.client.v("t 1");
        for v in ["5", "6"] {
            rig.write(&format!("UPDATE t SET v = {v}"));
            wait_for_hash(rig, 1, v);
        }
        wait_until("the reloads end", || rig.client.stat("reloading") == 0);
        assert_eq!((rig.client.hit("t 1"), rig.client.entries()), (Some(6), 1));
    });
}

#[test]
fn a_mirror_shows_committed_changes_to_plain_hgetall() {
    each_feed("", "mirror", |rig| {
        rig.db.run("INSERT INTO t VALUES (2, 2)");
        wait_for_hash(rig, 2, "2");
        for (ending, v) in [("ROLLBACK", "2"), ("COMMIT", "9")] {
            rig.db.run("BEGIN; UPDATE t SET v = 9 WHERE id = 2; DO SLEEP(0.2)");
            assert_ne!(rig.client.text("HGET mycache:t:{2} v"), "9");
            rig.db.run(ending);
            wait_for_hash(rig, 2, v);
        }
        rig.client.run("MYCACHE.FLUSH t");
        rig.db.run("UPDATE t SET id = 3 WHERE id = 2");
        wait_for_hash(rig, 3, "9");
        rig.write("DELETE FROM t");
        wait_until("the reloads end", || rig.client.stat("reloading") == 0);
        assert_eq!((rig.client.entries(), rig.client.stat("misses")), (0, 0));
    });
}

#[test]
fn a_mirror_is_read_whole_after_a_change_that_names_no_rows() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, "[table.t]\non_change = 'mirror'");
    rig.db.run("SET binlog_format = STATEMENT; INSERT INTO t VALUES (2, 2); SET binlog_format = ROW");
    wait_for_hash(&mut rig, 2, "2");
    rig.db.run("ALTER TABLE t ADD w INT DEFAULT 4; INSERT INTO t VALUES (3, 3, 4)");
    wait_until("every row has the new column", || {
        (1..=3).all(|id| rig.client.text(&format!("HGET mycache:t:{{{id}}} w")) == "4")
    });
}

#[test]
fn a_busy_row_is_reloaded_far_less_often_than_it_changes() {
    each_feed("", "mirror", |rig| {
        let (began, queries) = (Instant::now(), rig.client.stat("queries"));
        (0..1000).for_each(|_| rig.db.run("UPDATE t SET v = v + 1; DO SLEEP(0.0005)"));
        wait_for_hash(rig, 1, "1001");
        let reloads = rig.client.stat("queries") - queries;
        assert!(reloads as u128 <= 2 + began.elapsed().as_millis() / 25, "{reloads} reloads");
    });
}

#[test]
fn without_a_feed_mirror_and_warm_are_refused_with_the_reason() {
    let mut rig = Rig::new("REVOKE REPLICATION SLAVE ON *.* FROM cache");
    assert!(rig.client.refused("ERR", "MYCACHE.WARM t").contains("GRANT REPLICATION SLAVE"));
    let error = try_catalog(&mut rig, "[table.t]\non_change = 'mirror'").unwrap_err();
    assert!(error.contains("line 1") && error.contains("GRANT REPLICATION SLAVE"), "{error}");
}

#[test]
fn a_hot_row_never_misses_and_a_cold_one_expires() {
    let mut rig = Setup { sql: "INSERT INTO t VALUES (2, 2)", config: "mycache.ttl 3", ..Setup::default() }.start();
    rig.client.run("MYCACHE.MGET t 1 2");
    let began = Instant::now();
    wait_until("two lifetimes have passed", || {
        rig.client.v("t 1") == Some(1) && began.elapsed() > Duration::from_secs(6)
    });
    assert_eq!((rig.client.stat("misses"), rig.client.exists("mycache:t:{2}")), (2, false));
    assert_eq!(rig.client.stat("rows_stored"), 4);
}

#[test]
fn hits_write_nothing() {
    let mut rig = Rig::new("");
    rig.client.v("t 1");
    let changes = rig.client.info("persistence", "rdb_changes_since_last_save");
    (0..50).for_each(|_| _ = rig.client.hit("t 1"));
    assert_eq!(rig.client.info("persistence", "rdb_changes_since_last_save"), changes);
}

#[test]
fn over_maxmemory_reads_work_and_no_eviction_is_lost() {
    for policy in ["noeviction", "allkeys-lru", "volatile-ttl", "allkeys-random"] {
        let config = format!("maxmemory-policy {policy}");
        let mut rig = Setup { sql: &Rig::rows_up_to(5000), config: &config, ..Setup::default() }.start();
        use_catalog(&mut rig, "[table.t]\non_change = 'mirror'");
        rig.client.run(&mget(1..5001));
        let limit = crate::limits::used_memory(&mut rig.client) - 100_000;
        rig.client.run(&format!("CONFIG SET maxmemory {limit}"));
        rig.write("UPDATE t SET v = 0");
        for id in (1..5000).step_by(50) {
            assert!(["", "0"].contains(&rig.client.text(&format!("HGET mycache:t:{{{id}}} v")).as_str()), "{policy}");
            assert_eq!(rig.client.v(&format!("t {id}")), Some(0), "{policy}");
        }
    }
}

#[test]
fn a_mirror_catches_up_once_redis_has_room_again() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, "[table.t]\non_change = 'mirror'");
    rig.client.run("CONFIG SET maxmemory 1000");
    rig.write("UPDATE t SET v = 2");
    wait_until("it waits", || rig.client.status("t")["warm_state"] == "waiting for memory");
    rig.client.run("CONFIG SET maxmemory 0");
    wait_for_hash(&mut rig, 1, "2");
}
