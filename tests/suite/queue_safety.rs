//! Queued writes beside other writers' open commits, across failovers, and across changes of the URL.

use testbed::{Rig, Setup, eventually, wait_until};

use crate::binlog_visibility::{delay_next_commit, semi_sync_options};
use crate::catalog::use_catalog;
use crate::hooks::{hooked_with, wait_for_mode};
use crate::write_through::{GRANT, writable};

const PATIENT: &str = "appendonly yes\nmycache.timeout-ms 20000\nmycache.max-stale-ms 60000";

/// Queues a write to row 2 that cannot be applied, nor any later one, while the returned connection's transaction is open.
fn hold_up_queue(rig: &mut Rig) -> testbed::Database {
    let mut holder = rig.server().connect();
    rig.client.v("t 2");
    holder.run("BEGIN; SELECT * FROM mycache_checkpoints FOR UPDATE");
    rig.client.run("MYCACHE.INCRBY t 2 v 10");
    let waits = "SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'cache' AND INFO LIKE 'INSERT%'";
    wait_until("the batch waits", || rig.db.row(waits).is_some());
    holder
}

#[test]
fn with_hooks_a_row_with_queued_writes_shows_another_writers_commit_at_once() {
    let sql = format!("{GRANT}; INSERT INTO t VALUES (2, 2), (3, 1)");
    let mut rig = hooked_with(Setup { sql: &sql, config: PATIENT, ..Setup::default() }, "t");
    use_catalog(&mut rig, "[table.t]\nwrite = 'behind'");
    wait_for_mode(&mut rig, "hooks", "");
    let mut holder = hold_up_queue(&mut rig);
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    rig.db.run(
        "BEGIN; UPDATE t SET v = 100 WHERE id = 1; UPDATE t SET v = 100 WHERE id = 3; INSERT INTO t VALUES (4, 100)",
    );
    // Row 1 is read again while the transaction is open. Rows 3 and 4 are read for their first write.
    assert_eq!(rig.client.v("t 1"), Some(2));
    rig.client.run("MYCACHE.INCRBY t 3 v 1");
    rig.client.run("MYCACHE.INCRBY t 4 v 1 UPSERT");
    rig.db.run("COMMIT");
    assert_eq!([1, 3, 4].map(|id| rig.client.v(&format!("t {id}"))), [Some(101); 3]);
    // Now the rows are proven, so a read inside MULTI finds them without MySQL.
    rig.client.run("MULTI");
    rig.client.run("MYCACHE.MGET t 1 3 4");
    assert_eq!(rig.client.text("EXEC"), "id 1 v 101 id 3 v 101 id 4 v 101");
    holder.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    (1..=4).for_each(|id| rig.assert_current("t", id));
    assert_eq!(rig.db.value("SELECT SUM(v) FROM t").unwrap(), "315");
}

#[test]
fn a_row_with_queued_writes_is_not_kept_as_it_was_before_a_logged_commit_showed() {
    let setup = Setup {
        sql: "INSERT INTO t VALUES (2, 2)",
        config: PATIENT,
        mysqld: Some(semi_sync_options()),
        ..Setup::default()
    };
    let mut rig = writable("behind", setup, &[], "");
    let (_holder, mut writer) = (hold_up_queue(&mut rig), rig.server().connect());
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    delay_next_commit(&mut rig.db, 60_000);
    std::thread::scope(|scope| {
        scope.spawn(|| writer.run("UPDATE t SET v = 100 WHERE id = 1"));
        let waiting = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%semi-sync ACK%'";
        wait_until("the commit waits", || rig.db.row(waiting).is_some());
        rig.client.run("MYCACHE.SYNC");
        let during = rig.client.v("t 1");
        delay_next_commit(&mut rig.db, 0);
        assert_eq!(during, Some(2));
    });
    assert_eq!(rig.client.v("t 1"), Some(101));
}

#[test]
fn a_dead_letter_survives_a_failover_that_follows_later_batches() {
    let sql = "INSERT INTO t VALUES (2, 2), (3, 3); ALTER TABLE t ADD UNIQUE (v)";
    let mut rig = writable("behind", Setup { sql, config: PATIENT, ..Setup::default() }, &[], "");
    let mut holder = hold_up_queue(&mut rig);
    for line in ["UPDATE t 1 FIELDS 1 v 3", "INSERT t FIELDS 2 id 5 v 3", "INCRBY t 5 v 50"] {
        rig.client.run(&format!("MYCACHE.{line}"));
    }
    // The replica has the queue, and hears nothing of what becomes of it.
    let replica = crate::hosts::replica_of(&mut rig, "");
    let mut promoted = replica.connect();
    rig.client.run("CONFIG SET requirepass pw");
    rig.client.run("CLIENT KILL TYPE replica");
    holder.run("COMMIT");
    for line in ["DRAIN", "INCRBY t 3 v 100", "DRAIN"] {
        rig.client.run(&format!("MYCACHE.{line}"));
    }
    assert_eq!((rig.client.stat("dead_letters"), promoted.number("XLEN mycache:@queue")), (3, 4));
    rig.redis.signal("STOP");
    promoted.run("REPLICAOF NO ONE");
    promoted.run("MYCACHE.DRAIN");
    let letters = promoted.text("XRANGE mycache:@rejected - +");
    assert!(promoted.stat("dead_letters") == 3 && letters.contains("1062"), "{letters}");
    assert_eq!(rig.db.value("SELECT GROUP_CONCAT(v ORDER BY id) FROM t").unwrap(), "1,12,103");
}

#[test]
fn a_queue_is_applied_only_with_the_checkpoints_that_it_began_with() {
    let sql = "GRANT SELECT, INSERT, UPDATE, CREATE ON other.* TO cache";
    let mut rig = writable("behind", Setup { sql, config: PATIENT, is_proxied: true, ..Setup::default() }, &[], "");
    rig.client.v("t 1");
    rig.db.run("CREATE TABLE other.mycache_checkpoints LIKE mycache_checkpoints");
    // The batch commits, and Redis does not hear so.
    rig.proxy.hold_reply_to("COMMIT AND");
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    rig.proxy.wait_for_held_reply();
    let url = Rig::url_of(rig.server().port);
    let other = url.replace("/app", "/other");
    rig.client.try_parts(&["CONFIG", "SET", "mycache.url", ""]).unwrap();
    assert!(rig.client.refused("ERR", &format!("CONFIG SET mycache.url {other}")).contains("queued"));

    // No guard sees a change of the file.
    rig.redis.kill();
    rig.redis.add_config(&format!("mycache.url {other}"));
    rig.redis.resume();
    rig.client = rig.redis.connect();
    wait_until("the queue waits", || rig.client.status("")["queue_error"].contains("database 'app'"));
    assert_ne!(rig.client.status("")["health"], "ok");
    rig.client.run(&format!("CONFIG SET mycache.url {url}"));
    eventually("the queue drains", || rig.client.try_run("MYCACHE.DRAIN").ok());
    assert_eq!(rig.db.value("SELECT v FROM t").unwrap(), "2");
    rig.client.run(&format!("CONFIG SET mycache.url {other}"));
}

#[test]
fn a_batch_that_another_process_applies_counts_as_a_change_to_the_row() {
    let sql = format!("{GRANT}; INSERT INTO t VALUES (2, 2), (3, 3)");
    let mut rig = Setup { sql: &sql, config: PATIENT, ..Setup::default() }.start();
    use_catalog(&mut rig, "[table.t]\nwrite = 'behind'");
    rig.client.v("t 3");
    assert_eq!(rig.client.text("MYCACHE.INCRBY t 1 v 1"), "2");
    rig.client.run("MYCACHE.DRAIN");
    rig.db.run(
        "BEGIN; INSERT INTO mycache_checkpoints (writer, slot) VALUES (7, 0); \
        UPDATE t SET v = v + 100 WHERE id IN (1, 3); COMMIT",
    );
    wait_until("the change is handled", || rig.client.v("t 3") == Some(103));
    assert_eq!(rig.client.text("MYCACHE.INCRBY t 1 v 1"), "103");
}
