//! The old row never comes back after its eviction.

use testbed::{Database, Rig, Setup, is_mariadb, text, wait_until};

use crate::coalescing::held_read;

pub fn semi_sync_options() -> &'static [&'static str] {
    if is_mariadb() {
        &["--rpl-semi-sync-master-wait-point=AFTER_SYNC"]
    } else {
        &["--plugin-load-add=semisync_source.so"]
    }
}

/// With no replica to acknowledge it, the next commit is logged but stays invisible for this long. Zero ends the wait.
pub fn delay_next_commit(db: &mut Database, milliseconds: u32) {
    let name = if is_mariadb() { "rpl_semi_sync_master" } else { "rpl_semi_sync_source" };
    db.run(&format!("SET GLOBAL {name}_enabled = OFF"));
    if milliseconds > 0 {
        db.run(&format!("SET GLOBAL {name}_timeout = {milliseconds}, GLOBAL {name}_enabled = ON"));
    }
}

/// Runs `during` while `change` is in the binlog but not visible.
fn in_window(rig: &mut Rig, change: &str, during: impl FnOnce(&mut Rig)) {
    let mut writer = rig.server().connect();
    let (prelude, last) = change.rsplit_once(';').unwrap_or(("DO 0", change));
    writer.run(prelude);
    delay_next_commit(&mut rig.db, 1500);
    std::thread::scope(|scope| {
        let commit = scope.spawn(|| writer.run(last));
        let waiting = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%semi-sync ACK%'";
        wait_until("the commit waits", || rig.db.row(waiting).is_some() || commit.is_finished());
        during(rig);
    });
}

#[test]
fn a_read_between_the_event_and_its_visibility_is_not_kept() {
    let mut rig = Setup { mysqld: Some(semi_sync_options()), ..Setup::default() }.start();
    let changes = [
        "UPDATE t SET v = 2",
        "SET binlog_format = STATEMENT; UPDATE t SET v = 3",
        "XA START 'x'; UPDATE t SET v = 4; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'",
    ];
    for (new, change) in (2..).zip(changes) {
        rig.client.v("t 1");
        in_window(&mut rig, change, |rig| {
            rig.client.run("MYCACHE.SYNC");
            rig.client.v("t 1");
        });
        assert_eq!((rig.client.v("t 1"), rig.client.hit("t 1")), (Some(new), Some(new)), "{change}");
    }
    assert!(rig.client.stat("fills_cancelled") >= 2);
}

#[test]
fn a_change_logged_before_its_table_or_the_follower_started_is_waited_for() {
    let mut rig = Setup { mysqld: Some(semi_sync_options()), ..Setup::default() }.start();
    for (new, start) in [(2, "MYCACHE.SYNC"), (3, "CONFIG SET mycache.feed binlog")] {
        in_window(&mut rig, &format!("UPDATE t SET v = {new}"), |rig| {
            rig.client.run(start);
            assert_eq!(rig.client.v("t 1"), Some(new - 1));
        });
        assert_eq!(rig.client.v("t 1"), Some(new), "{start}");
    }
}

#[test]
fn a_slow_read_that_a_change_overtakes_is_not_stored() {
    let mut rig = Setup { config: "mycache.timeout-ms 20000", is_proxied: true, ..Setup::default() }.start();
    rig.client.run("MYCACHE.STATUS t");
    for (id, change, old) in [(1, "UPDATE t SET v = 7", "id 1 v 1"), (2, "INSERT INTO t VALUES (2, 7)", "")] {
        let mut early = held_read(&rig, &format!("t {id}"));
        rig.write(change);
        rig.proxy.release();
        assert_eq!(text(&early.receive().unwrap()), old);
        assert_eq!(rig.client.v(&format!("t {id}")), Some(7));
    }
}

#[test]
fn following_takes_no_row_locks_and_writes_nothing() {
    let mut rig = Setup { mysqld: Some(&["--general-log=1", "--log-output=TABLE"]), ..Setup::default() }.start();
    for round in 2..5 {
        rig.write(&format!("UPDATE t SET v = {round}"));
        assert_eq!((rig.client.v("t 1"), rig.client.hit("t 1")), (Some(round), Some(round)));
    }
    let log =
        rig.db.rows("SELECT argument FROM mysql.general_log WHERE user_host LIKE 'cache[%' AND command_type = 'Query'");
    assert!(log.len() > 10);
    for statement in log.iter().map(|row| String::from_utf8_lossy(row[0].1.as_ref().unwrap())) {
        let is_read = ["SELECT ", "SHOW ", "SET ", "DO 0"].iter().any(|verb| statement.starts_with(verb));
        assert!(is_read && !statement.contains("SHARE") && !statement.contains("FOR UPDATE"), "{statement}");
    }
}
