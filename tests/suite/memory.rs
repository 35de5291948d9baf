//! Large rows, slow links and the module's own memory leave Redis to the application.

use testbed::{Client, Rig, Setup, eventually, wait_until};

use crate::catalog::use_catalog;
use crate::limits::{mget, used_memory};
use crate::warming::wait_for_state;
use crate::write_through::writable;

const MB: u64 = 1 << 20;
const MAXMEMORY: u64 = 50 * MB;
const APPLICATION_KEYS: i64 = 20_000;
const EVICTING: &str = "maxmemory 50mb\nmaxmemory-policy allkeys-lru\nmycache.timeout-ms 30000";

/// Gives `t` this many rows, each with a `body` whose length is the SQL expression `bytes`.
fn rows_of(count: u64, bytes: impl ToString) -> String {
    let (rows, bytes) = (Rig::rows_up_to(count), bytes.to_string());
    format!("{rows}; ALTER TABLE t ADD body LONGBLOB; UPDATE t SET body = REPEAT('x', {bytes})")
}

fn add_application_keys(rig: &mut Rig) {
    rig.client.run(&format!("DEBUG POPULATE {APPLICATION_KEYS} app 100"));
}

fn beside_application(sql: &str) -> Rig {
    let mut rig = Setup { sql, config: EVICTING, ..Setup::default() }.start();
    add_application_keys(&mut rig);
    rig
}

fn peak(rig: &mut Rig) -> u64 {
    rig.client.info("memory", "used_memory_peak").parse().unwrap()
}

#[track_caller]
fn assert_unharmed(rig: &mut Rig) {
    let peak = peak(rig);
    println!("peak: {:.1} MB", peak as f64 / MB as f64);
    assert!(peak < MAXMEMORY, "{peak}");
    assert_eq!(rig.client.info("stats", "evicted_keys"), "0");
    assert_eq!(rig.client.run("KEYS app:*").as_sequence().unwrap().len() as i64, APPLICATION_KEYS);
}

/// Sends all the commands at once, each on its own connection, and gives the lengths of their replies.
fn at_once(rig: &Rig, commands: impl Iterator<Item = String>) -> Vec<usize> {
    let mut readers: Vec<(Client, String)> = commands.map(|line| (rig.redis.connect(), line)).collect();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            readers.iter_mut().map(|(client, line)| scope.spawn(|| client.text(line).len())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn body_length(client: &mut Client, id: u64) -> usize {
    client.row(&format!("t {id}")).unwrap().pop().unwrap().1.unwrap().len()
}

#[test]
fn warming_large_rows_stops_before_it_evicts_even_if_small_ones_come_first() {
    for (count, bytes) in [(80, "1 << 20"), (1080, "IF(id > 1000, 1 << 20, 10)")] {
        let mut rig = beside_application(&rows_of(count, bytes));
        rig.client.run("MYCACHE.WARM t");
        wait_for_state(&mut rig, "t", "stopped: Redis is near maxmemory");
        assert!(rig.client.stat("rows_stored") > count - 65);
        assert_unharmed(&mut rig);
        assert_eq!(rig.client.status("")["last_error"], "");
    }
}

#[test]
fn an_mget_that_redis_has_no_room_for_is_refused_early() {
    let mut rig = beside_application(&rows_of(70, 2 * MB));
    // First as misses, then partly as hits.
    for _ in 0..2 {
        assert!(rig.client.refused("ERR", &mget(1..71)).contains("a tenth of maxmemory"));
    }
    assert_eq!(rig.client.run(&mget(1..3)).as_sequence().unwrap().len(), 2);
    assert_unharmed(&mut rig);
}

#[test]
fn cold_readers_of_large_rows_and_results_evict_nothing() {
    let mut rig = beside_application(&rows_of(64, MB));
    use_catalog(&mut rig, "[query.body]\nsql = 'SELECT body FROM t WHERE id = ?'");
    for command in ["GET t", "QUERY body"] {
        let lengths = at_once(&rig, (1..=64).map(|id| format!("MYCACHE.{command} {id}")));
        assert!(lengths.iter().all(|&length| length as u64 > MB));
        // How many are stored depends on how much room the replies take meanwhile.
        assert!(rig.client.entries() > APPLICATION_KEYS + 2);
        assert_unharmed(&mut rig);
        rig.client.run("MYCACHE.FLUSH *");
        wait_until("the entries are freed", || used_memory(&mut rig.client) < 12 * MB as i64);
    }
}

#[test]
fn rows_in_flight_take_under_a_tenth_of_maxmemory_whatever_came_before_them() {
    let copies: String = (0..4).map(|n| format!("; CREATE TABLE t{n} (PRIMARY KEY (id)) SELECT * FROM t")).collect();
    let mut rig = beside_application(&(rows_of(316, "IF(id > 300, 1 << 20, 10)") + &copies));
    // So that nothing large is stored or sent.
    rig.client.run("CONFIG SET mycache.max-row-bytes 1000");
    let reads = |ids: std::ops::Range<u64>| {
        (0..4).flat_map(move |n| ids.clone().map(move |id| format!("MYCACHE.GET t{n} {id} FIELDS 1 v")))
    };
    at_once(&rig, reads(1..17));
    let before = peak(&mut rig);
    assert!(at_once(&rig, reads(301..317)).iter().all(|&length| length == "v 301".len()));
    let growth = peak(&mut rig) - before;
    println!("growth: {:.1} MB", growth as f64 / MB as f64);
    assert!(growth < MAXMEMORY / 10, "{growth}");
}

#[test]
fn rows_that_a_read_had_no_memory_for_are_read_by_the_next() {
    let columns = "SELECT CONCAT('k', id) AS name, id + 0.5 AS f, body FROM t";
    let mut rig = Rig::manual(&format!(
        "{}; CREATE TABLE s (name VARCHAR(9) PRIMARY KEY) {columns}; CREATE TABLE f (f FLOAT PRIMARY KEY) {columns}",
        rows_of(40, "IF(id % 3, 500000, id)")
    ));
    rig.client.run("CONFIG SET mycache.timeout-ms 30000");
    for (table, before, after) in [("t", "", ""), ("s", "K", ""), ("f", "", ".5")] {
        let ids: String = (1..=42).map(|id| format!(" {before}{id}{after}")).collect();
        let rows = rig.client.run(&format!("MYCACHE.MGET {table}{ids}")).into_sequence().unwrap();
        let lengths = rows.into_iter().map(|row| Some(Client::to_row(row)?.pop()?.1?.len()));
        let expected = (1..=42).map(|id| (id <= 40).then_some(if id % 3 == 0 { id } else { 500_000 }));
        assert_eq!(lengths.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{table}");
    }
    assert_eq!((rig.client.entries(), rig.client.stat("query_errors")), (120, 0));
    assert_eq!(rig.client.text("MYCACHE.VERIFY *"), "checked 120 wrong 0");
}

#[test]
fn reloads_and_verify_of_large_rows_evict_nothing() {
    let mut rig = beside_application(&rows_of(80, 10));
    use_catalog(&mut rig, "[table.t]\non_change = 'mirror'\npreload = true");
    wait_for_state(&mut rig, "t", "done");
    rig.write("UPDATE t SET body = REPEAT('y', 1 << 20)");
    wait_for_state(&mut rig, "t", "waiting for memory");
    wait_until("the reloads end", || rig.client.stat("reloading") == 0);
    let stored = rig.client.entries() - APPLICATION_KEYS;
    assert!(stored > 10);
    assert_eq!(rig.client.text("MYCACHE.VERIFY t"), format!("checked {stored} wrong 0"));
    assert_unharmed(&mut rig);
}

#[test]
fn a_mirror_of_small_rows_pushes_out_no_keys() {
    let mut rig = beside_application("ALTER TABLE t ADD body BLOB");
    use_catalog(&mut rig, "[table.t]\non_change = 'mirror'\npreload = true");
    wait_for_state(&mut rig, "t", "done");
    rig.write(&format!("{}; UPDATE t SET body = REPEAT('x', 30000)", Rig::rows_up_to(2000)));
    wait_for_state(&mut rig, "t", "waiting for memory");
    wait_until("the reloads end", || rig.client.stat("reloading") == 0);
    assert_unharmed(&mut rig);
    assert!(rig.client.status("")["health_reason"].contains("raise maxmemory"));
    rig.client.run("CONFIG SET maxmemory 200mb");
    wait_until("the mirror is whole", || rig.client.stat("mirrors_incomplete") == 0);
    assert_eq!(rig.client.entries(), APPLICATION_KEYS + 2000);
}

#[test]
fn queued_writes_to_large_rows_take_bounded_memory() {
    let config = "maxmemory 50mb\nmycache.timeout-ms 30000\nmycache.max-row-bytes 1000";
    let mut rig = writable("behind", Setup { sql: &rows_of(64, MB), config, ..Setup::default() }, &[], "");
    add_application_keys(&mut rig);
    at_once(&rig, (1..=64).map(|id| format!("MYCACHE.INCRBY t {id} v 100")));
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!(rig.db.value("SELECT SUM(v - id) FROM t").unwrap(), "6400");

    // FRESH has the rows read again while their writes are still queued.
    let mut holder = rig.server().connect();
    holder.run("BEGIN; SELECT id FROM t FOR UPDATE");
    at_once(&rig, (1..=4).map(|id| format!("MYCACHE.INCRBY t {id} v 1000")));
    let lengths = at_once(&rig, (1..=4).map(|id| format!("MYCACHE.GET t {id} FIELDS 1 v FRESH")));
    assert_eq!((lengths, rig.client.v("t 4")), (vec!["v 1101".len(); 4], Some(1104)));
    assert_unharmed(&mut rig);
    assert!(peak(&mut rig) < MAXMEMORY / 2);
}

#[test]
fn a_locked_table_of_large_rows_holds_up_no_other_table() {
    let sql = rows_of(8, 3 * MB) + "; CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t";
    let config = format!("{EVICTING}\nmycache.timeout-ms 600000");
    let mut rig = Setup { sql: &sql, config: &config, ..Setup::default() }.start();
    assert_eq!(body_length(&mut rig.client, 1) as u64, 3 * MB);
    let (mut holder, mut waiter) = (rig.server().connect(), rig.redis.connect());
    holder.run("LOCK TABLES t WRITE");
    rig.client.run("MYCACHE.WARM t");
    wait_until("the range is out", || rig.client.stat("jobs") > 0);
    waiter.send("MYCACHE.MGET t 2 101 102 103 104 105 106 107 108 109");
    wait_until("misses are queued", || rig.client.stat("queued_ids") > 0);
    assert_eq!(rig.client.v("u 3"), Some(3));
    rig.client.run("MYCACHE.WARM u LIMIT 2");
    wait_for_state(&mut rig, "u", "done");
    holder.run("UNLOCK TABLES");
    waiter.receive().unwrap();
}

#[test]
fn a_large_row_still_gets_into_a_full_redis() {
    let mut rig = Setup { sql: &rows_of(20, MB), config: EVICTING, ..Setup::default() }.start();
    rig.client.run("DEBUG POPULATE 44000 app 1000");
    assert!(used_memory(&mut rig.client) as u64 > MAXMEMORY * 8 / 10);
    (1..=20).for_each(|id| _ = body_length(&mut rig.client, id));
    assert!(rig.client.exists("mycache:t:{1}") && rig.client.stat("rows_stored") < 5);
}

#[test]
fn a_range_that_times_out_is_tried_again_smaller() {
    let config = "mycache.timeout-ms 500";
    let mut rig = Setup { sql: &Rig::rows_up_to(20), config, is_proxied: true, ..Setup::default() }.start();
    rig.proxy.rewrite("ORDER BY `id` LIMIT 16", "AND !SLEEP(9) LIMIT 16");
    eventually("it starts", || rig.client.try_run("MYCACHE.WARM t LIMIT 20").ok());
    wait_for_state(&mut rig, "t", "waiting for MySQL");
    wait_for_state(&mut rig, "t", "done");
    assert_eq!(rig.client.entries(), 20);
}

#[test]
fn over_a_slow_link_ranges_and_batches_shrink_until_they_arrive() {
    let config = "mycache.timeout-ms 400";
    let mut rig = Setup { sql: &rows_of(300, 50_000), config, is_proxied: true, ..Setup::default() }.start();
    rig.proxy.throttle(5 << 20);
    eventually("it starts", || rig.client.try_run("MYCACHE.WARM t").ok());
    wait_for_state(&mut rig, "t", "done");
    assert_eq!(rig.client.entries(), 300);
    rig.client.run("MYCACHE.FLUSH t");
    let rows = eventually("every row has arrived", || rig.client.try_run(&mget(1..301)).ok());
    assert_eq!(rows.as_sequence().unwrap().len(), 300);
}

#[test]
fn memos_and_absences_leave_room_where_redis_cannot_evict() {
    let config = "maxmemory 64mb\nmycache.timeout-ms 30000";
    let mut rig = Setup { sql: &rows_of(8000, 8000), config, ..Setup::default() }.start();
    let load = |client: &mut Client, first_absent: u64| {
        // Three hits earn a memo.
        (0..80).flat_map(|block| [block; 4]).for_each(|block| _ = client.run(&mget(block * 100..block * 100 + 100)));
        (0..12).map(|block| first_absent + block * 5000).for_each(|id| _ = client.run(&mget(id..id + 5000)));
    };
    load(&mut rig.client, 1_000_000);
    let used = used_memory(&mut rig.client) as u64;
    println!("used: {:.1} MB", used as f64 / MB as f64);
    assert!(used < 64 * MB * 9 / 10 && rig.client.stat("fills_skipped") > 0, "{used}");
    assert!((5000..15_000).contains(&rig.client.stat("remembered_absences")));

    // They make way when the application needs the rest.
    rig.client.run(&format!("CONFIG SET maxmemory {}", used * 100 / 96));
    wait_until("absences are forgotten", || rig.client.stat("remembered_absences") < 1000);
    load(&mut rig.client, 2_000_000);
    assert_eq!(rig.client.text("SET mine 1"), "OK");
}
