//! Writes that are queued in Redis and applied to MySQL later.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testbed::{Client, Rig, Setup, eventually, wait_until};

use crate::catalog::use_catalog;
use crate::write_through::writable;

fn behind(sql: &str) -> Rig {
    writable("behind", Setup { sql, config: "mycache.timeout-ms 5000", is_proxied: true, ..Setup::default() }, &[], "")
}

#[test]
fn a_queued_write_shows_in_every_read_whatever_drops_the_cached_row() {
    let mut rig = behind("");
    let mut holder = rig.server().connect();
    holder.run("BEGIN; UPDATE t SET v = v + 100");
    assert_eq!(rig.client.number("MYCACHE.INCRBY t 1 v 1"), 2);
    for line in ["DEL mycache:t:{1}", "MYCACHE.INVALIDATE t 1", "MYCACHE.FLUSH *", "MYCACHE.SYNC", "MYCACHE.RELOAD"] {
        rig.client.run(line);
        assert_eq!((rig.client.v("t 1"), rig.client.v("t 1 FRESH")), (Some(2), Some(2)), "{line}");
        assert_eq!(rig.client.text("MYCACHE.MGETJSON t 1 2"), r#"{"id":1,"v":2} "#);
    }
    use_catalog(&mut rig, "");
    assert_eq!((rig.client.v("t 1"), rig.client.number("XLEN mycache:@queue")), (Some(2), 1));
    rig.client.refused("ERR", "CONFIG SET mycache.prefix other");
    holder.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!((rig.client.v("t 1"), rig.client.exists("mycache:@queue")), (Some(102), false));
}

#[test]
fn it_is_refused_where_the_queue_could_be_lost_or_not_applied() {
    let mut rig = writable(
        "behind",
        Setup { sql: "CREATE TABLE m (id INT PRIMARY KEY) ENGINE = MyISAM", ..Setup::default() },
        &["m"],
        "",
    );
    for (bad, good) in
        [("appendonly no", "appendonly yes"), ("maxmemory-policy allkeys-lru", "maxmemory-policy volatile-lru")]
    {
        rig.client.run(&format!("CONFIG SET {bad}"));
        assert!(rig.client.refused("ERR", "MYCACHE.INCRBY t 1 v 1").contains(bad.split(' ').next().unwrap()));
        rig.client.run(&format!("CONFIG SET {good}"));
        rig.client.run("MYCACHE.INCRBY t 1 v 1");
    }
    assert!(rig.client.refused("ERR", "MYCACHE.INSERT m FIELDS 1 id 1").contains("InnoDB"));
    rig.client.run("MYCACHE.DRAIN");
    rig.write("DROP TABLE mycache_checkpoints; REVOKE CREATE ON app.* FROM cache");
    assert!(rig.client.refused("ERR", "MYCACHE.INCRBY t 1 v 1").contains("GRANT"));
}

#[test]
fn a_rejected_write_is_set_aside_and_the_rest_carry_on() {
    let mut rig = behind("INSERT INTO t VALUES (2, 2), (3, 3), (4, 4); ALTER TABLE t ADD UNIQUE (v)");
    (1..=4).for_each(|id| _ = rig.client.v(&format!("t {id}")));
    rig.proxy.down();
    rig.db.run("DELETE FROM t WHERE id = 4");
    for line in ["INCRBY t 1 v 10", "UPDATE t 2 FIELDS 1 v 3", "INCRBY t 3 v 10", "INCRBY t 4 v 10"] {
        rig.client.run(&format!("MYCACHE.{line}"));
    }
    // The first attempt commits, and Redis dies before it hears so.
    rig.client.run("CONFIG REWRITE");
    rig.proxy.hold_reply_to("COMMIT AND");
    rig.proxy.up();
    rig.proxy.wait_for_held_reply();
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!([1, 2, 3, 4].map(|id| rig.client.v(&format!("t {id}"))), [Some(11), Some(2), Some(13), None]);
    let letters = rig.client.text("XRANGE mycache:@rejected - +");
    assert!(letters.contains("1062") && letters.contains("no longer exists"), "{letters}");
    assert_eq!((rig.client.stat("dead_letters"), rig.client.stat("writes_rejected")), (2, 2));
}

#[test]
fn while_mysql_is_down_the_queue_grows_to_its_limit() {
    let mut rig = behind("");
    rig.client.run("CONFIG SET mycache.max-queued-writes 500 mycache.max-stale-ms 200");
    rig.client.v("t 1");
    rig.proxy.down();
    wait_until("the row is past the bound", || rig.client.try_run("MYCACHE.GET t 1").is_err());
    (2..502).for_each(|v| assert_eq!(rig.client.number("MYCACHE.INCRBY t 1 v 1"), v));
    rig.client.refused("OVERLOADED", "MYCACHE.INCRBY t 1 v 1");
    rig.client.refused("MYSQLDOWN", "MYCACHE.GET t 1");
    let updates = rig.db.counter("Com_update");
    rig.proxy.up();
    eventually("the queue drains", || rig.client.try_run("MYCACHE.DRAIN").ok());
    assert_eq!((rig.db.value("SELECT v FROM t").unwrap().as_str(), rig.db.counter("Com_update") - updates), ("501", 1));
}

#[test]
fn ids_from_redis_start_above_mysqls_and_never_overwrite_a_row() {
    let mut rig = behind("INSERT INTO t VALUES (40, 40)");
    use_catalog(&mut rig, "[table.t]\nwrite = 'behind'\nid_owner = 'redis'");
    assert_eq!((rig.client.number("MYCACHE.INSERT t FIELDS 1 v 1"), rig.client.v("t 41")), (41, Some(1)));
    rig.client.run("MYCACHE.DRAIN");
    rig.proxy.down();
    rig.db.run("INSERT INTO t VALUES (42, 42), (50, 50)");
    assert_eq!(rig.client.number("MYCACHE.INSERT t FIELDS 1 v 2"), 42);
    rig.client.run("MYCACHE.INCRBY t 42 v 1");
    rig.proxy.up();
    eventually("the queue drains", || rig.client.try_run("MYCACHE.DRAIN").ok());
    assert_eq!((rig.client.v("t 42"), rig.client.stat("dead_letters")), (Some(42), 2));
    assert_eq!(rig.client.number("MYCACHE.INSERT t"), 51);
}

#[test]
fn a_queue_in_the_first_format_is_applied_once_and_a_foreign_entry_is_set_aside() {
    let mut rig = behind("ALTER TABLE t ADD s TEXT, ADD b BLOB; INSERT INTO t (id) VALUES (3)");
    let row = |id| format!(r#"{{"database":"app","table":"t","id":[["id",{{"number":"{id}"}}]],"action":"#);
    let writes = [
        row(1) + r#"{"update":[[{"add":["v",{"number":"5"}]}],"skip"]}}"#,
        row(2) + r#"{"insert":[["id",{"number":"2"}],["s",{"text":"é"}],["b",{"bytes":"00ff"}]]}}"#,
        row(2) + r#"{"update":[[{"set":["v","null"]}],"insert"]}}"#,
        row(3) + r#""delete"}"#,
        "nonsense".into(),
    ];
    for _ in 0..2 {
        for (index, write) in writes.iter().enumerate() {
            let (id, key) = (format!("7-{index}"), format!("mycache:t:{{{}}}", [1, 2, 2, 3, 4][index]));
            rig.client.try_parts(&["XADD", "old", &id, "key", &key, "writer", "9", "write", write]).unwrap();
        }
        rig.client.run("RENAME old mycache:@queue");
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!(
            rig.db.value("SELECT GROUP_CONCAT(CONCAT_WS(' ', id, v, s, HEX(b))) FROM t").unwrap(),
            "1 6,2 é 00FF"
        );
    }
    assert_eq!(rig.client.stat("dead_letters"), 2);
}

/// Counts what one client was told: increments of its own row, and the tokens of its inserts.
#[derive(Default)]
struct Ledger {
    acknowledged: i64,
    unanswered: i64,
    inserted: Vec<i64>,
}

fn load(port: u16, id: i64, is_over: &AtomicBool) -> Ledger {
    let (mut ledger, mut token) = (Ledger::default(), id << 24);
    while !is_over.load(SeqCst) {
        let mut client = eventually("Redis is back", || Client::try_connect(port, "").ok());
        let is_refusal = |error: &str| ["MYSQL", "OVERLOADED", "LOADING"].iter().any(|code| error.starts_with(code));
        while !is_over.load(SeqCst) {
            match client.try_run(&format!("MYCACHE.INCRBY t {id} v 1")) {
                Ok(_) => ledger.acknowledged += 1,
                Err(error) if is_refusal(&error) => {}
                Err(_) => {
                    ledger.unanswered += 1;
                    break;
                }
            }
            token += 1;
            match client.try_run(&format!("MYCACHE.INSERT log FIELDS 1 v {token}")) {
                Ok(_) => ledger.inserted.push(token),
                Err(error) if is_refusal(&error) => {}
                Err(_) => break,
            }
        }
    }
    ledger
}

#[test]
fn across_kills_of_both_servers_every_acknowledged_write_is_applied_once() {
    let sql = "DELETE FROM t; INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); CREATE TABLE log LIKE t";
    let mysqld = Some(&["--innodb-flush-log-at-trx-commit=1"][..]);
    let setup = Setup { sql, mysqld, config: "appendfsync always\nmycache.max-queued-writes 3000", ..Setup::default() };
    let mut rig = writable("behind", setup, &["log"], "id_owner = 'redis'");
    rig.client.run("CONFIG REWRITE");
    let (port, is_over) = (rig.redis.port, &AtomicBool::new(false));
    let ledgers = std::thread::scope(|scope| {
        let _stop = crate::stress::StopOnDrop(is_over);
        let clients = [1, 2, 3].map(|id| scope.spawn(move || load(port, id, is_over)));
        let mut rng = fastrand::Rng::with_seed(7);
        for round in 0..12 {
            let goal = rig.client.stat("writes_applied") + rng.u64(1..300);
            wait_until("more writes are applied", || rig.client.stat("writes_applied") >= goal);
            // Either server dies just after a batch, or with the next one under way.
            rig.redis.connect().send(if round % 2 == 0 { "MYCACHE.DRAIN" } else { "PING" });
            if round % 3 == 2 {
                rig.server().kill();
                rig.server().resume();
                rig.db = rig.server().connect();
            } else {
                rig.redis.kill();
                rig.redis.resume();
                rig.client = rig.redis.connect();
            }
            rig.db.run("UPDATE t SET v = v + 1000000 WHERE id = 1");
        }
        is_over.store(true, SeqCst);
        clients.map(|client| client.join().unwrap())
    });
    eventually("the queue drains", || rig.client.try_run("MYCACHE.DRAIN").ok());
    // The queue may have been empty, and then DRAIN does not show that.
    eventually("the module has reconnected", || rig.client.try_run("MYCACHE.GET t 1 FRESH").ok());
    let tokens = rig.db.rows("SELECT v FROM log ORDER BY v");
    let tokens: Vec<i64> =
        tokens.iter().map(|row| str::from_utf8(row[0].1.as_ref().unwrap()).unwrap().parse().unwrap()).collect();
    assert!(tokens.windows(2).all(|pair| pair[0] < pair[1]), "an insert was applied twice");
    for (id, Ledger { acknowledged, unanswered, inserted }) in (1..).zip(ledgers) {
        let v = rig.client.v(&format!("t {id} FRESH")).unwrap() - if id == 1 { 12_000_000 } else { 0 };
        assert!(
            (acknowledged..=acknowledged + unanswered).contains(&v),
            "{v} for {acknowledged} and {unanswered} unanswered"
        );
        assert!(!inserted.is_empty() && inserted.iter().all(|token| tokens.binary_search(token).is_ok()));
    }
    assert_eq!(rig.client.stat("dead_letters"), 0);
}

#[test]
fn wait_covers_a_write_that_had_to_fetch_its_row() {
    let mut rig = behind("");
    let replica = crate::hosts::replica_of(&mut rig, "");
    let mut holder = rig.server().connect();
    holder.run("BEGIN; SELECT * FROM t FOR UPDATE");
    rig.client.run("WAIT 1 0");
    replica.signal("STOP");
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    assert_eq!(rig.client.number("WAIT 1 20"), 0);
    replica.signal("CONT");
    assert_eq!((rig.client.number("WAIT 1 0"), replica.connect().number("XLEN mycache:@queue")), (1, 1));
}

#[test]
fn a_write_builds_on_what_the_feed_has_reported() {
    let mut rig = behind("");
    // After SYNC, the first write's own event cannot evict the row in place of the update below.
    ["MYCACHE.INCRBY t 1 v 1", "MYCACHE.DRAIN", "MYCACHE.SYNC"].iter().for_each(|line| _ = rig.client.run(line));
    wait_until("the row is cached", || rig.client.v("t 1").is_some() && rig.client.exists("mycache:t:{1}"));
    let evicted = rig.client.stat("rows_evicted");
    rig.db.run("UPDATE t SET v = 100");
    wait_until("the change is handled", || rig.client.stat("rows_evicted") > evicted);
    assert_eq!(rig.client.v("t 1"), Some(100));
    wait_until("the row is cached again", || rig.client.v("t 1").is_some() && rig.client.exists("mycache:t:{1}"));
    assert_eq!((rig.client.number("MYCACHE.INCRBY t 1 v 1"), rig.client.v("t 1")), (101, Some(101)));
}

#[test]
fn a_slow_write_and_a_table_that_is_away_for_a_moment_lose_nothing() {
    let mut rig = behind(
        "CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW IF NEW.v = 2 THEN DO BENCHMARK(1, SLEEP(0.7)); END IF",
    );
    rig.client.v("t 1");
    rig.client.run("CONFIG SET mycache.timeout-ms 100");
    eventually("the write is accepted", || rig.client.try_run("MYCACHE.UPDATE t 1 FIELDS 1 v 2").ok());
    wait_until("it is applied", || rig.client.stat("queued_writes") == 0);
    rig.client.run("CONFIG SET mycache.timeout-ms 5000");
    assert_eq!(rig.client.v("t 1"), Some(2));
    let mut holder = rig.server().connect();
    holder.run("BEGIN; SELECT * FROM mycache_checkpoints FOR UPDATE");
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    rig.db.run("RENAME TABLE t TO away");
    holder.run("COMMIT");
    wait_until("the queue waits", || rig.client.status("")["queue_error"].contains("1146"));
    rig.db.run("RENAME TABLE away TO t");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!((rig.client.v("t 1"), rig.client.stat("dead_letters")), (Some(3), 0));
}

#[test]
fn nothing_is_accepted_before_the_append_only_file_is_whole() {
    let mut rig = behind("");
    for line in [
        "CONFIG SET appendonly no",
        "SET a 1",
        "CONFIG SET rdb-key-save-delay 600000000 mycache.timeout-ms 200",
        "CONFIG SET appendonly yes",
    ] {
        rig.client.run(line);
    }
    wait_until("the write is refused", || {
        rig.client.try_run("MYCACHE.INCRBY t 1 v 1").unwrap_err().starts_with("TRYAGAIN")
    });
    rig.client.run("CONFIG SET appendonly no");
}
