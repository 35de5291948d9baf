//! What is slow or locked holds up nothing else. The locks are held for as long as a test likes, and no call times out.

use testbed::{Client, Database, Rig, Setup, text, wait_until};

use crate::catalog::use_catalog;
use crate::hooks::hooked_with;
use crate::hosts::replica_of;

const PATIENT: &str = "mycache.timeout-ms 600000";

/// SQL that makes `l0`, `l1` and so on as copies of `t`.
fn copies(count: usize) -> String {
    (0..count).map(|n| format!("CREATE TABLE l{n} LIKE t; INSERT INTO l{n} SELECT * FROM t; ")).collect::<String>()
        + "DO 0"
}

fn lock(rig: &mut Rig, count: usize) -> Database {
    let mut locker = rig.server().connect();
    let tables: Vec<String> = (0..count).map(|n| format!("l{n} WRITE")).collect();
    locker.run(&format!("USE app; LOCK TABLES {}", tables.join(", ")));
    locker
}

/// Sends each command on a connection of its own, and returns once all of them wait.
fn park(rig: &mut Rig, lines: impl Iterator<Item = String>) -> Vec<Client> {
    let before = rig.client.stat("waiting_calls");
    let send = |line: String| {
        let mut client = rig.redis.connect();
        client.send(&line);
        client
    };
    let clients: Vec<Client> = lines.map(send).collect();
    wait_until("all of them wait", || rig.client.stat("waiting_calls") == before + clients.len() as u64);
    clients
}

fn queries_over_l0(count: usize) -> String {
    (0..count).map(|n| format!("[query.q{n}]\nsql = 'SELECT v + {n} AS v FROM l0 WHERE id = ?'\n")).collect()
}

#[test]
fn a_hundred_queries_over_a_locked_table_leave_misses_writes_and_sync_working() {
    let sql = format!("{}; GRANT UPDATE ON app.t TO cache; CREATE TABLE late LIKE t", copies(1));
    let mut rig = Setup { sql: &sql, config: PATIENT, ..Setup::default() }.start();
    let others = "[table.t]\nwrite = 'through'\n[query.other]\nsql = 'SELECT v FROM t WHERE id = ?'\n";
    use_catalog(&mut rig, &(queries_over_l0(100) + others));
    (0..100).for_each(|n| _ = rig.client.rows(&format!("q{n} 0")));
    let locker = lock(&mut rig, 1);
    let waiting = park(&mut rig, (0..200).map(|n| format!("MYCACHE.QUERY q{} {}", n % 100, 1 + n / 100)));

    wait_until("the pool is starved", || rig.client.stat("pool_starved") == 1);
    let status = rig.client.status("");
    assert_eq!(status["health"], "degraded");
    assert!(status["health_reason"].contains("starved") && status["health_reason"].contains("q0"), "{status:?}");
    assert_eq!((rig.client.v("t 1"), rig.client.v("late 1")), (Some(1), None));
    rig.client.run("MYCACHE.UPDATE t 1 FIELDS 1 v 5");
    rig.client.run("MYCACHE.SYNC");
    assert_eq!(rig.client.text("MYCACHE.QUERY other 1"), "v 5");
    assert!(rig.client.stat("jobs") <= 8 + 24);

    drop(locker);
    for (n, mut client) in waiting.into_iter().enumerate().take(100) {
        assert_eq!(text(&client.receive().unwrap()), format!("v {}", n + 1));
    }
    wait_until("all is well", || rig.client.status("")["health"] == "ok" && rig.client.stat("pool_starved") == 0);
    let connections = "SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'cache'";
    wait_until("the spare connections are closed", || rig.db.rows(connections).len() <= 8 + 4);
}

#[test]
fn more_locked_tables_than_the_pool_has_connections_hold_up_no_other() {
    let mut rig = Setup { sql: &copies(12), config: PATIENT, ..Setup::default() }.start();
    // Half of the tables are loaded only once they are locked.
    (0..6).for_each(|n| _ = rig.client.v(&format!("l{n} 0")));
    let locker = lock(&mut rig, 12);
    let waiting = park(&mut rig, (0..36).map(|n| format!("MYCACHE.GET l{} {}", n % 12, 1 + n / 12)));
    assert_eq!(rig.client.v("t 1"), Some(1));
    drop(locker);
    for mut client in waiting.into_iter().take(12) {
        assert_eq!(text(&client.receive().unwrap()), "id 1 v 1");
    }
}

#[test]
fn without_spare_connections_the_pool_is_the_limit() {
    let config = format!("{PATIENT}\nmycache.pool-size 2\nmycache.spare-connections 0");
    let mut rig = Setup { sql: &copies(3), config: &config, ..Setup::default() }.start();
    (0..3).for_each(|n| _ = rig.client.v(&format!("l{n} 0")));
    let _locker = lock(&mut rig, 3);
    let _waiting = park(&mut rig, (0..3).map(|n| format!("MYCACHE.GET l{n} 1")));
    wait_until("the pool is starved", || rig.client.stat("pool_starved") == 1);
    assert_eq!((rig.client.stat("jobs"), rig.client.stat("queued_ids")), (2, 1));
}

#[test]
fn a_locked_tables_backlog_overloads_only_itself() {
    let mut rig = Setup { sql: &copies(1), config: PATIENT, ..Setup::default() }.start();
    rig.client.v("l0 0");
    let _locker = lock(&mut rig, 1);
    let mget = |block: u32| {
        (block * 10_000..(block + 1) * 10_000)
            .fold("MYCACHE.MGET l0".into(), |all: String, id| all + " " + &id.to_string())
    };
    let _waiting = park(&mut rig, (1..=10).map(mget));
    rig.client.refused("OVERLOADED", &mget(11));
    assert_eq!(rig.client.text(&mget(12).replace("l0", "t")).trim(), "");
}

#[test]
fn a_replica_keeps_hitting_while_its_queries_wait_for_a_lock() {
    let config = format!("{PATIENT}\nmycache.max-stale-ms 1000");
    let mut rig = Setup { sql: &copies(1), config: &config, ..Setup::default() }.start();
    use_catalog(&mut rig, &queries_over_l0(4));
    let config = format!("{config}\nmycache.catalog {}", rig.redis.path("catalog.toml").display());
    let replica = replica_of(&mut rig, &config);
    let mut reader = replica.connect();
    (0..4).for_each(|n| _ = reader.rows(&format!("q{n} 0")));
    let _locker = lock(&mut rig, 1);
    let mut waiting: Vec<Client> = (0..16).map(|_| replica.connect()).collect();
    (0..).zip(&mut waiting).for_each(|(n, client)| client.send(&format!("MYCACHE.QUERY q{} {n}", n % 4)));
    // By then the replica's last proof from before the lock is past the bound.
    wait_until("its pool is starved", || reader.stat("pool_starved") == 1);
    rig.write("UPDATE t SET v = 2");
    reader.run("MYCACHE.SYNC");
    wait_until("the replica hits", || {
        let hits = reader.stat("hits");
        assert_eq!((rig.client.v("t 1"), reader.v("t 1")), (Some(2), Some(2)));
        reader.stat("hits") > hits
    });
}

#[test]
fn a_locked_table_with_hooks_does_not_stop_the_probes_of_another() {
    let mut rig = hooked_with(Setup { sql: &copies(1), config: PATIENT, ..Setup::default() }, "t");
    rig.run_hooks_script("l0");
    assert_eq!((rig.client.v("t 1"), rig.client.v("l0 1")), (Some(1), Some(1)));
    let _locker = lock(&mut rig, 1);
    let _waiting = park(&mut rig, (2..20).map(|id| format!("MYCACHE.GET l0 {id}")));
    rig.write("UPDATE t SET v = 2");
    assert_eq!((rig.client.v("t 1"), rig.client.status("t")["mode"].as_str()), (Some(2), "hooks"));
}
