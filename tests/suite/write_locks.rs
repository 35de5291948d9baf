//! Writes beside the application's locks: mycache gives way, and what is locked or rejected delays only itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testbed::{Client, Database, Rig, Setup, text, wait_until};

use crate::stress::StopOnDrop;
use crate::write_through::writable;

const PATIENT: &str = "mycache.timeout-ms 30000";
const TWIN: &str = "CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t";
const CHILD: &str = "CREATE TABLE c (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE)";

/// `t` has the rows 1 to `rows`.
fn start(mode: &str, rows: u64, sql: &str, tables: &[&str], mysqld: Option<&[&str]>) -> Rig {
    let sql = format!("{}; {sql}", Rig::rows_up_to(rows));
    writable(mode, Setup { sql: &sql, config: PATIENT, mysqld, ..Setup::default() }, tables, "")
}

fn send(rig: &mut Rig, lines: &[&str]) {
    lines.iter().for_each(|line| _ = rig.client.run(&format!("MYCACHE.{line}")));
}

fn hold(rig: &mut Rig, sql: &str) -> Database {
    let mut holder = rig.server().connect();
    holder.run(&format!("BEGIN; {sql}"));
    holder
}

/// Queues the writes so that they are all there when the first batch that can get through is formed.
fn queue_at_once(rig: &mut Rig, lines: &[&str]) {
    rig.client.v("t 1");
    let mut gate = hold(rig, "SELECT * FROM mycache_checkpoints FOR UPDATE");
    send(rig, lines);
    gate.run("COMMIT");
}

fn rows(rig: &mut Rig, table: &str) -> String {
    let all = format!("SELECT GROUP_CONCAT(id, '=', v ORDER BY id SEPARATOR ' ') FROM {table}");
    rig.db.value(&all).unwrap_or_default()
}

#[track_caller]
fn await_rows(rig: &mut Rig, table: &str, expected: &str) {
    wait_until(expected, || rows(rig, table) == expected);
}

/// Runs two-row transactions until `is_over`. Gives how many succeeded, and the errors.
fn run_application(mut db: Database, seed: u64, count: u64, is_over: &AtomicBool) -> (u64, Vec<String>) {
    let (mut rng, mut done, mut errors) = (fastrand::Rng::with_seed(seed), 0, Vec::new());
    while !is_over.load(SeqCst) {
        let (first, second) = (rng.u64(1..=count / 2), rng.u64(count / 2 + 1..=count));
        // Connections that run together have seeds that give the same order.
        let ids = if seed.is_multiple_of(2) { [first, second] } else { [second, first] };
        let updates = ids.map(|id| format!("UPDATE t SET own = own + 1 WHERE id = {id}"));
        match ["BEGIN", &updates[0], &updates[1], "COMMIT"].iter().try_for_each(|sql| db.try_run(sql)) {
            Ok(()) => done += 1,
            Err(error) => errors.push(error.to_string()),
        }
    }
    (done, errors)
}

#[test]
fn the_application_never_deadlocks_with_writes_in_whichever_order_it_locks() {
    const ROWS: u64 = 300;
    let sql = "ALTER TABLE t ADD own INT DEFAULT 0, ADD n INT DEFAULT 0, ADD CHECK (v < 1000), ADD UNIQUE (v)";
    for (mode, order) in [("behind", 0), ("behind", 1), ("through", 0), ("through", 1)] {
        let (mut rig, is_over) = (start(mode, ROWS, sql, &[], None), &AtomicBool::new(false));
        let mut clients: Vec<Client> = (0..16).map(|_| rig.redis.connect()).collect();
        let (mut rng, rounds) = (fastrand::Rng::with_seed(1), if mode == "behind" { 1500 } else { 200 });
        let outcomes = std::thread::scope(|scope| {
            let stop = StopOnDrop(is_over);
            let applications = [order, order + 2].map(|seed| {
                let db = rig.server().connect();
                scope.spawn(move || run_application(db, seed, ROWS, is_over))
            });
            for round in 0..rounds {
                clients.iter_mut().for_each(|own| own.send(&format!("MYCACHE.INCRBY t {} n 1", rng.u64(1..=ROWS))));
                if round % 50 == 0 {
                    // By turns a duplicate, and a value that the CHECK refuses.
                    let line = if round % 100 == 0 { "UPDATE t 7 FIELDS 1 v 8" } else { "UPDATE t 9 FIELDS 1 v 1000" };
                    assert_eq!(rig.client.try_run(&format!("MYCACHE.{line}")).is_ok(), mode == "behind");
                }
                clients.iter_mut().for_each(|own| _ = own.receive().unwrap());
            }
            rig.client.run("MYCACHE.DRAIN");
            drop(stop);
            applications.map(|own| own.join().unwrap())
        });
        assert!(outcomes.iter().all(|(done, errors)| *done > 0 && errors.is_empty()), "{mode}: {outcomes:?}");
        let own: u64 = outcomes.iter().map(|(done, _)| 2 * done).sum();
        let sums = rig.db.value("SELECT CONCAT_WS(' ', SUM(n), SUM(own), SUM(v != id)) FROM t").unwrap();
        assert_eq!(sums, format!("{} {own} 0", rounds * 16), "{mode}");
        assert_eq!(rig.client.stat("dead_letters") > 0, mode == "behind");
    }
}

#[test]
fn a_locked_row_delays_only_itself_and_a_restart_repeats_nothing() {
    for mysqld in [None, Some(&["--innodb-rollback-on-timeout", "--binlog-format=STATEMENT"][..])] {
        let mut rig = start("behind", 3, "DO 0", &[], mysqld);
        rig.client.run("CONFIG REWRITE");
        let mut holder = hold(&mut rig, "UPDATE t SET v = 100 WHERE id = 2");
        queue_at_once(
            &mut rig,
            &["INCRBY t 1 v 10", "INCRBY t 2 v 10", "INCRBY t 3 v 10", "INSERT t FIELDS 2 id 4 v 4"],
        );
        let saved = rig.client.run("DUMP mycache:@queue");
        await_rows(&mut rig, "t", "1=11 2=2 3=13 4=4");
        send(&mut rig, &["INCRBY t 2 v 10", "INCRBY t 3 v 10", "DELETEROW t 1"]);
        await_rows(&mut rig, "t", "2=2 3=23 4=4");
        // The application can lock the other rows meanwhile, and reads show the waiting writes once.
        holder.run("UPDATE t SET v = v + 100 WHERE id = 3");
        assert_eq!((rig.client.v("t 2 FRESH"), rig.client.v("t 3 FRESH")), (Some(22), Some(23)));
        wait_until("only the row's writes are kept", || rig.client.number("XLEN mycache:@queue") == 2);
        rig.redis.kill();
        rig.redis.resume();
        rig.client = rig.redis.connect();
        assert_eq!(rig.client.v("t 2"), Some(22));
        holder.run("COMMIT");
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!(rows(&mut rig, "t"), "2=120 3=123 4=4");
        // As after a failover to a replica that lags.
        let redis::Value::BulkString(saved) = saved else { panic!("{saved:?}") };
        rig.client.try_parts(&[&b"RESTORE"[..], b"mycache:@queue", b"0", &saved]).unwrap();
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!((rows(&mut rig, "t").as_str(), rig.client.stat("dead_letters")), ("2=120 3=123 4=4", 0));
    }
}

#[test]
fn a_row_that_is_never_free_gets_its_turn() {
    let (mut rig, is_over) = (start("behind", 1, "DO 0", &[], None), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        for mut db in [(); 3].map(|()| hold(&mut rig, "DO 0")) {
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    db.run("BEGIN; SELECT * FROM t WHERE id = 1 FOR UPDATE; DO SLEEP(0.02); COMMIT");
                }
            });
        }
        send(&mut rig, &["INCRBY t 1 v 1", "DRAIN", "INCRBY t 1 v 1", "DRAIN"]);
    });
    assert_eq!(rows(&mut rig, "t"), "1=3");
}

#[test]
fn locks_on_a_parent_a_unique_value_or_a_gap_delay_only_the_writes_that_need_them() {
    let sql = format!("{CHILD}; ALTER TABLE t ADD UNIQUE (v); INSERT INTO t VALUES (20, 20), (30, 30)");
    for mysqld in [None, Some(&["--innodb-rollback-on-timeout"][..])] {
        let mut rig = start("behind", 2, &sql, &["c"], mysqld);
        let locks = "SELECT * FROM t WHERE id = 1 FOR UPDATE; SELECT * FROM t WHERE id = 25 FOR UPDATE; \
            INSERT INTO t VALUES (9, 50)";
        let mut holder = hold(&mut rig, locks);
        let inserts = ["c FIELDS 2 id 1 v 1", "c FIELDS 2 id 2 v 2", "t FIELDS 2 id 3 v 50", "t FIELDS 2 id 25 v 25"];
        let mut lines: Vec<String> = inserts.iter().map(|insert| format!("INSERT {insert}")).collect();
        lines.extend(["INSERT t FIELDS 2 id 40 v 140".into(), "UPDATE t 2 FIELDS 1 v 102".into()]);
        queue_at_once(&mut rig, &lines.iter().map(String::as_str).collect::<Vec<_>>());
        await_rows(&mut rig, "c", "2=2");
        await_rows(&mut rig, "t", "1=1 2=102 20=20 30=30 40=140");
        holder.run("ROLLBACK");
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!([rows(&mut rig, "c"), rows(&mut rig, "t")], ["1=1 2=2", "1=1 2=102 3=50 20=20 25=25 30=30 40=140"]);
    }
}

#[test]
fn unique_values_pass_from_row_to_row_in_order_around_a_locked_one() {
    let mut rig = start("behind", 5, "DO 0", &[], None);
    // The index comes after the table has been loaded.
    rig.client.v("t 1");
    rig.write("ALTER TABLE t ADD UNIQUE (v)");
    let mut holder = hold(&mut rig, "SELECT * FROM t WHERE id = 1 FOR UPDATE");
    // Two swaps through the same spare value, and a change that has nothing to do with them.
    let changes = [(1, 0), (2, 1), (1, 2), (3, 0), (4, 3), (3, 4), (5, 50)];
    let lines = changes.map(|(id, v)| format!("UPDATE t {id} FIELDS 1 v {v}"));
    queue_at_once(&mut rig, &lines.each_ref().map(String::as_str));
    await_rows(&mut rig, "t", "1=1 2=2 3=3 4=4 5=50");
    holder.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!((rows(&mut rig, "t").as_str(), rig.client.stat("dead_letters")), ("1=2 2=1 3=4 4=3 5=50", 0));
}

#[test]
fn parents_and_children_keep_their_order_around_locks_and_through_a_restart() {
    let mut rig = start("behind", 3, &format!("{CHILD}; INSERT INTO c VALUES (1, 1)"), &["c"], None);
    rig.client.run("CONFIG REWRITE");
    let locks = "SELECT * FROM c WHERE id = 1 FOR UPDATE; SELECT * FROM t WHERE id = 3 LOCK IN SHARE MODE";
    let mut holder = hold(&mut rig, locks);
    let lines = [
        // The child moves before its old parent goes.
        "UPDATE c 1 FIELDS 1 v 2",
        "DELETEROW t 1",
        // This child belongs to the second row 3, so the cascade from the first must not reach it.
        "DELETEROW t 3",
        "INSERT t FIELDS 2 id 3 v 33",
        "INSERT c FIELDS 2 id 3 v 3",
        "INSERT t FIELDS 2 id 4 v 4",
        "INSERT c FIELDS 2 id 4 v 4",
    ];
    queue_at_once(&mut rig, &lines);
    await_rows(&mut rig, "c", "1=1 4=4");
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    send(&mut rig, &["INSERT t FIELDS 2 id 5 v 5", "INSERT c FIELDS 2 id 5 v 5"]);
    await_rows(&mut rig, "c", "1=1 4=4 5=5");
    holder.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!([rows(&mut rig, "t"), rows(&mut rig, "c")], ["2=2 3=33 4=4 5=5", "1=2 3=3 4=4 5=5"]);
    assert_eq!(rig.client.stat("dead_letters"), 0);
}

#[test]
fn a_locked_table_delays_neither_the_writes_nor_the_reads_of_another() {
    for lock in ["LOCK TABLES t WRITE", "LOCK TABLES t READ", "SELECT * FROM t FOR UPDATE"] {
        let mut rig = start("behind", 2, TWIN, &["u"], None);
        send(&mut rig, &["GET t 1", "GET t 2", "GET u 1"]);
        let mut holder = hold(&mut rig, lock);
        let mut row_holder = hold(&mut rig, "SELECT * FROM u WHERE id = 2 FOR UPDATE");
        send(&mut rig, &["INCRBY t 1 v 10", "DELETEROW t 2", "INCRBY u 2 v 10"]);
        let mut reader = rig.redis.connect();
        reader.send("MYCACHE.GET t 1 FRESH");
        for v in 2..6 {
            rig.client.run("MYCACHE.INCRBY u 1 v 1");
            assert_eq!((rig.client.v("u 1 FRESH"), rig.client.v("u 2 FRESH")), (Some(v), Some(12)), "{lock}");
            await_rows(&mut rig, "u", &format!("1={v} 2=2"));
        }
        holder.run("UNLOCK TABLES; COMMIT");
        row_holder.run("COMMIT");
        assert_eq!(text(&reader.receive().unwrap()), "id 1 v 11");
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!([rows(&mut rig, "t"), rows(&mut rig, "u")], ["1=11", "1=5 2=12"]);
    }
}

#[test]
fn status_names_a_row_that_stays_locked() {
    let mut rig = writable("behind", Setup::default(), &[], "");
    let mut holder = hold(&mut rig, "SELECT * FROM t FOR UPDATE");
    send(&mut rig, &["INCRBY t 1 v 1"]);
    wait_until("it is reported", || rig.client.status("")["queue_error"].contains("mycache:t:{1}"));
    holder.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!(rig.client.status("")["queue_error"], "");
}

#[test]
fn a_batch_shrinks_to_fit_the_binlog_cache_and_a_write_that_cannot_is_set_aside() {
    let options = ["--max-binlog-cache-size=65536", "--binlog-cache-size=4096"];
    // MySQL lets one event pass the limit, so the large write has a trigger that adds more.
    let sql = "ALTER TABLE t ADD s MEDIUMTEXT; CREATE TABLE copies (s MEDIUMTEXT); \
        CREATE TRIGGER copy AFTER UPDATE ON t FOR EACH ROW \
        INSERT INTO copies SELECT NEW.s FROM (SELECT 1 UNION SELECT 2 UNION SELECT 3) n WHERE LENGTH(NEW.s) > 3000";
    let mut rig = start("behind", 200, sql, &[], Some(&options));
    let line = |id| format!("UPDATE t {id} FIELDS 1 s {}", "x".repeat(if id == 100 { 200_000 } else { 3000 }));
    let lines: Vec<String> = (1..=200).map(line).chain(["INCRBY t 100 v 1".into()]).collect();
    queue_at_once(&mut rig, &lines.iter().map(String::as_str).collect::<Vec<_>>());
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!(rig.db.value("SELECT CONCAT_WS(' ', COUNT(s), SUM(v - id)) FROM t").unwrap(), "199 1");
    let letters = rig.client.text("XRANGE mycache:@rejected - +").replace('x', "");
    assert!(rig.client.stat("dead_letters") == 1 && letters.contains("1197"), "{letters}");
}

#[test]
fn write_through_goes_on_beside_many_writes_to_locked_rows_and_tables() {
    let mut rig = start("through", 30, &format!("{TWIN}; {CHILD}"), &["u", "c"], None);
    send(&mut rig, &["GET t 1", "GET u 1", "GET c 1"]);
    let mut holders = [hold(&mut rig, "LOCK TABLES u WRITE"), hold(&mut rig, "DO 0")];
    (1..=20).for_each(|id| holders[1].run(&format!("SELECT * FROM t WHERE id = {id} FOR UPDATE")));
    let lines = (1..=20).flat_map(|id| {
        [format!("INCRBY t {id} v 1"), format!("INCRBY u {id} v 1"), format!("INSERT c FIELDS 2 id {id} v {id}")]
    });
    let mut held: Vec<Client> = Vec::new();
    for line in lines {
        held.push(rig.redis.connect());
        held.last_mut().unwrap().send(&format!("MYCACHE.{line}"));
    }
    wait_until("they all wait", || rig.client.info("clients", "blocked_clients") == "60");
    for id in 21..=30 {
        assert_eq!(rig.client.number(&format!("MYCACHE.INCRBY t {id} v 1")), id + 1);
        assert_eq!(rig.client.number(&format!("MYCACHE.INSERT c FIELDS 2 id {id} v {id}")), id);
    }
    // A row that is locked for a moment does not wait for those.
    let mut brief = hold(&mut rig, "SELECT * FROM t WHERE id = 30 FOR UPDATE");
    let mut writer = rig.redis.connect();
    writer.send("MYCACHE.INCRBY t 30 v 1");
    send(&mut rig, &["INCRBY t 29 v 0", "INCRBY t 28 v 0"]);
    brief.run("COMMIT");
    assert_eq!(text(&writer.receive().unwrap()), "32");
    holders.iter_mut().for_each(|holder| holder.run("UNLOCK TABLES; COMMIT"));
    held.iter_mut().for_each(|client| _ = client.receive().unwrap());
    let sums = ["t", "u", "c"].map(|table| rig.db.value(&format!("SELECT SUM(v) FROM {table}")).unwrap());
    assert_eq!(sums, ["496", "485", "465"]);
}

#[test]
fn a_full_queue_is_taken_in_between_other_commands() {
    const WRITES: u64 = 100_000;
    let mut rig = start("behind", 1, "DO 0", &[], None);
    rig.client.v("t 1");
    let mut gate = hold(&mut rig, "SELECT * FROM mycache_checkpoints FOR UPDATE");
    let script = r#"for i = 1, tonumber(ARGV[1]) do
        local id = i < tonumber(ARGV[1]) and i + 1 or 1
        redis.call('XADD', 'old', '7-' .. i, 'key', 'mycache:t:{' .. id .. '}', 'writer', '9', 'write',
            '{"database":"app","table":"t","id":[["id",{"number":"' .. id ..
            '"}]],"action":{"update":[[{"add":["v",{"number":"5"}]}],"insert"]}}')
    end"#;
    rig.client.try_parts(&["EVAL", script, "0", &WRITES.to_string()]).unwrap();
    let mut reader = rig.redis.connect();
    rig.client.run("RENAME old mycache:@queue");
    // Its row's write is the last in the stream.
    reader.send("MYCACHE.GET t 1");
    let mut lengths = vec![0];
    while lengths.last() != Some(&WRITES) {
        lengths.push(rig.client.stat("queued_writes"));
        assert!(lengths.len() < 1_000_000, "it stops at {:?}", lengths.last());
    }
    assert!(lengths.iter().any(|length| (1..WRITES).contains(length)), "Redis answered nothing meanwhile");
    assert_eq!(text(&reader.receive().unwrap()), "id 1 v 6");
    gate.run("COMMIT");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!(rig.db.value("SELECT SUM(v) FROM t").unwrap(), (1 + 5 * WRITES).to_string());
    assert!(!rig.client.exists("mycache:@queue"));
}

#[test]
fn after_a_restart_a_child_still_follows_the_upsert_that_creates_its_parent() {
    let tree = "CREATE TABLE tree (id INT PRIMARY KEY, v INT, name TEXT, FOREIGN KEY (v) REFERENCES tree (id))";
    let mut rig = start("behind", 1, tree, &["tree"], None);
    rig.client.run("CONFIG REWRITE");
    rig.client.v("t 1");
    let mut gate = hold(&mut rig, "SELECT * FROM mycache_checkpoints FOR UPDATE");
    send(&mut rig, &["UPDATE tree 21 FIELDS 1 name root UPSERT", "INSERT tree FIELDS 2 id 22 v 21"]);
    rig.redis.kill();
    rig.db.kill_module_connections();
    gate.run("COMMIT");
    rig.redis.resume();
    rig.client = rig.redis.connect();
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!((rows(&mut rig, "tree").as_str(), rig.client.stat("dead_letters")), ("22=21", 0));
}

#[test]
fn writes_that_take_turns_between_a_parent_and_its_child_do_not_pause_at_each_turn() {
    let mut rig = start("behind", 400, CHILD, &["c"], None);
    // With a pause at each turn these would take minutes, and the wait below would end first.
    for id in 1..=400 {
        send(&mut rig, &[&format!("DELETEROW t {id}"), &format!("INSERT c FIELDS 1 id {id}")]);
    }
    wait_until("all are applied", || rig.db.value("SELECT COUNT(*) FROM c").unwrap() == "400");
    assert_eq!((rows(&mut rig, "t").as_str(), rig.client.stat("dead_letters")), ("", 0));
}
