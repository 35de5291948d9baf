//! The pool's connections: how many there are, and the state that they are left in.

use testbed::{Database, Rig, Setup, wait_until};

use crate::hooks::hooked_with;

/// The ids of the module's connections that meet the condition.
fn connections(db: &mut Database, condition: &str) -> Vec<String> {
    let rows = db.rows(&format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'cache' AND {condition} ORDER BY ID"
    ));
    rows.into_iter().map(|row| String::from_utf8(row[0].1.clone().unwrap()).unwrap()).collect()
}

const WAITING: &str = "STATE LIKE 'Waiting for table%'";

#[test]
fn renewing_the_connections_leaves_no_threads() {
    let mut rig = Rig::new("");
    rig.client.v("t 1");
    let tasks = format!("/proc/{}/task", rig.client.info("server", "process_id"));
    let threads = || std::fs::read_dir(&tasks).unwrap().count();
    let before = threads();
    for round in 0..100 {
        rig.write("GRANT SELECT ON app.* TO cache");
        rig.client.run(&format!("CONFIG SET mycache.timeout-ms {}", 5000 + round));
        assert_eq!(rig.client.v("t 1 FRESH"), Some(1));
    }
    assert!(threads() < before + 10, "{before} threads have become {}", threads());
}

#[test]
fn spare_connections_open_when_needed_and_close_when_idle() {
    const TABLES: usize = 12;
    let sql: Vec<_> = (0..TABLES).map(|table| format!("CREATE TABLE t{table} LIKE t")).collect();
    let config = "mycache.feed manual\nmycache.pool-size 2\nmycache.timeout-ms 60000";
    let mut rig = Setup { sql: &sql.join(";"), config, ..Setup::default() }.start();
    for table in 0..TABLES {
        rig.client.v(&format!("t{table} 1"));
    }
    let (mut locker, locks) = (rig.server().connect(), (0..TABLES).map(|table| format!("t{table} WRITE")));
    locker.run(&format!("LOCK TABLES {}", locks.collect::<Vec<_>>().join(",")));
    let mut clients: Vec<_> = (0..TABLES).map(|_| rig.redis.connect()).collect();
    for (table, client) in clients.iter_mut().enumerate() {
        client.send(&format!("MYCACHE.GET t{table} 2"));
    }
    wait_until("each table has a connection", || connections(&mut rig.db, WAITING).len() == TABLES);
    let used = format!("ID IN ({})", connections(&mut rig.db, WAITING).join(","));
    locker.run("UNLOCK TABLES");
    for client in &mut clients {
        client.receive().unwrap();
    }
    wait_until("only the pool's size is left", || connections(&mut rig.db, &used).len() == 2);
}

#[test]
fn a_connection_outlives_the_servers_timeout() {
    let sql = "INSERT INTO t VALUES (2, 2)";
    let mut rig = Setup { sql, config: "mycache.feed manual\nmycache.timeout-ms 2000", ..Setup::default() }.start();
    rig.client.v("t 1");
    let mut locker = rig.server().connect();
    locker.run("LOCK TABLES t WRITE");
    rig.client.send("MYCACHE.GET t 2");
    wait_until("the read waits", || connections(&mut rig.db, WAITING).len() == 1);
    let used = format!("ID = {}", connections(&mut rig.db, WAITING)[0]);
    assert!(rig.client.receive().unwrap_err().starts_with("MYSQLTIMEOUT"));
    wait_until("the job has ended", || rig.client.stat("jobs") == 0);
    locker.run("UNLOCK TABLES");
    assert_eq!(rig.client.v("t 2"), Some(2));
    assert_eq!(connections(&mut rig.db, &used).len(), 1);
}

#[test]
fn a_job_waits_for_an_open_connection_when_no_new_one_can_be_had() {
    let config = "mycache.feed manual\nmycache.timeout-ms 60000";
    let mut rig = Setup { sql: "CREATE TABLE u LIKE t", config, is_proxied: true, ..Setup::default() }.start();
    rig.client.v("t 2");
    rig.client.v("u 2");
    rig.client.run("CONFIG SET mycache.pool-size 7");
    let mut first = crate::coalescing::held_read(&rig, "t 1");
    rig.proxy.refuse();
    let before = rig.proxy.accepted();
    rig.client.send("MYCACHE.GET u 1");
    wait_until("new connections have failed", || rig.proxy.accepted() > before + 5);
    rig.proxy.release();
    first.receive().unwrap();
    rig.client.receive().unwrap();
}

#[test]
fn the_servers_completion_type_neither_keeps_locks_nor_closes_connections() {
    for completion in ["CHAIN", "RELEASE"] {
        let config = "mycache.max-stale-ms 1000\nmycache.pool-size 1\nmycache.spare-connections 0";
        let mut rig = hooked_with(Setup { config, ..Setup::default() }, "t");
        rig.db.run(&format!("SET GLOBAL completion_type = '{completion}'"));
        rig.db.kill_module_connections();
        rig.client.v("t 1 FRESH");
        let mut writer = rig.server().connect();
        let older = format!("ID < {}", writer.value("SELECT CONNECTION_ID()").unwrap());
        // An open change has the module list the open transactions, and take share locks on changed rows.
        writer.run("BEGIN; INSERT INTO t VALUES (2, 2)");
        for _ in 0..4 {
            let (commits, locked) = (rig.db.counter("Com_commit"), rig.client.stat("rows_locked"));
            wait_until("the module has committed", || rig.db.counter("Com_commit") > commits);
            wait_until("the module has locked the row", || {
                rig.db.run("UPDATE t SET v = v + 1 WHERE id = 1");
                rig.client.v("t 1");
                rig.client.stat("rows_locked") > locked
            });
            rig.db.run("SELECT v FROM t WHERE id = 1 FOR UPDATE NOWAIT");
        }
        // The module's other connections last less than a second.
        assert!(!connections(&mut rig.db, &older).is_empty(), "{completion} has closed the pool's connection");
    }
}
