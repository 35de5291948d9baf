//! WARM loads a table in the background, under the same rules as any fill.

use std::sync::atomic::{AtomicBool, Ordering};

use testbed::{Rig, Setup, wait_until};

use crate::catalog::use_catalog;
use crate::hooks::hooked;
use crate::samples;

#[track_caller]
pub fn wait_for_state(rig: &mut Rig, table: &str, state: &str) {
    wait_until(&format!("{table}'s warm-up is {state}"), || rig.client.status(table)["warm_state"].starts_with(state));
}

#[test]
fn every_key_type_is_walked_a_row_at_a_time() {
    let composite = "CREATE TABLE c (e ENUM('z', 'a', 'm'), s VARCHAR(9), f FLOAT, PRIMARY KEY (e, s DESC, f)); \
        INSERT INTO c SELECT e, s, f FROM (SELECT 'z' e UNION SELECT 'a') a, (SELECT 'b' s UNION SELECT 'C') b, (SELECT 1.1 f UNION SELECT 1.1000001) c";
    let mut rig = Rig::new(&format!("{}; {composite}", samples::key_tables()));
    let tables: Vec<String> =
        (0..samples::key_types().len()).map(|index| format!("k{index}")).chain(["c".into()]).collect();
    tables.iter().for_each(|table| _ = rig.client.run(&format!("MYCACHE.WARM {table} RATE 10")));
    tables.iter().for_each(|table| wait_for_state(&mut rig, table, "done"));
    let rows = samples::assert_key_tables_current(&mut rig) + 8;
    assert_eq!((rig.client.entries() as u64, rig.client.stat("warm_done"), rig.client.stat("misses")), (rows, rows, 0));
}

#[test]
fn a_warm_up_can_be_limited_throttled_and_stopped_and_shows_its_progress() {
    let mut rig = Rig::new(&Rig::rows_up_to(5000));
    rig.client.run("MYCACHE.WARM t limit 777");
    wait_for_state(&mut rig, "t", "done");
    assert_eq!((rig.client.entries(), rig.client.stat("warm_total")), (777, 777));

    let began = std::time::Instant::now();
    rig.client.run("MYCACHE.WARM t RATE 100");
    wait_until("it has made progress", || rig.client.stat("warm_done") >= 30);
    assert!(rig.client.stat("warm_done") as u128 <= 20 + began.elapsed().as_millis() / 10);
    assert!(rig.client.stat("warm_total") == 5000 && rig.client.stat("warm_left_ms") > 20_000);
    rig.client.run("MYCACHE.WARM t STOP");
    assert_eq!(rig.client.status("")["warm_state"], "stopped: by WARM STOP");
    for options in ["LIMIT", "LIMIT 0", "RATE x", "STOP RATE 1", "FAST"] {
        rig.client.refused("ERR", &format!("MYCACHE.WARM t {options}"));
    }
}

#[test]
fn a_range_that_a_change_overtakes_is_read_again_and_holds_up_no_miss() {
    let mut rig =
        Setup { sql: &Rig::rows_up_to(3), config: "mycache.timeout-ms 20000", is_proxied: true, ..Setup::default() }
            .start();
    rig.proxy.hold_reply_to("ORDER BY `id`");
    rig.client.run("MYCACHE.WARM t");
    rig.proxy.wait_for_held_reply();
    assert_eq!(rig.client.v("t 9"), None);
    rig.write("UPDATE t SET v = 7 WHERE id = 1; DELETE FROM t WHERE id = 2");
    rig.proxy.release();
    wait_for_state(&mut rig, "t", "done");
    assert_eq!(["t 1", "t 2", "t 3"].map(|row| rig.client.hit(row)), [Some(7), None, Some(3)]);
}

#[test]
fn a_warm_up_survives_cut_connections_and_ddl() {
    let mut rig = Setup { sql: &Rig::rows_up_to(3000), is_proxied: true, ..Setup::default() }.start();
    rig.client.run("MYCACHE.WARM t RATE 3000");
    wait_until("it has begun", || rig.client.stat("warm_done") > 0);
    rig.proxy.cut();
    rig.db.run("ALTER TABLE t ADD w INT DEFAULT 4");
    crate::binlog_connection::sync_eventually(&mut rig);
    wait_for_state(&mut rig, "t", "done");
    assert!([1, 1500, 3000].iter().all(|id| rig.client.text(&format!("HGET mycache:t:{{{id}}} w")) == "4"));
}

#[test]
fn a_warm_up_stops_short_of_maxmemory_instead_of_evicting() {
    let mut rig = Setup {
        sql: &Rig::rows_up_to(100_000),
        config: "maxmemory 8mb\nmaxmemory-policy allkeys-lru",
        ..Setup::default()
    }
    .start();
    rig.client.run("MYCACHE.WARM t");
    wait_for_state(&mut rig, "t", "stopped: Redis is near maxmemory");
    assert!(rig.client.entries() > 1000 && rig.client.info("stats", "evicted_keys") == "0");
}

#[test]
fn a_table_warmed_during_heavy_writes_and_rollbacks_ends_equal_to_mysql() {
    const ROWS: u64 = 20_000;
    let sql = Rig::rows_up_to(ROWS);
    for mut rig in [Rig::new(&sql), hooked(&sql, "t")] {
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            for seed in 0..2 {
                let (mut db, mut rng) = (rig.server().connect(), fastrand::Rng::with_seed(seed));
                scope.spawn(move || {
                    for _ in (0..200_000).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                        // Each writer has its own half of the rows, so that they cannot deadlock.
                        let id = seed * (ROWS / 2 + 100) + rng.u64(..ROWS / 2 - 100);
                        let change = match rng.u8(..4) {
                            0 => format!("DELETE FROM t WHERE id = {id}"),
                            1 => format!("REPLACE INTO t VALUES ({id}, 0)"),
                            _ => format!("UPDATE t SET v = v + 1 WHERE id BETWEEN {id} AND {id} + 9"),
                        };
                        db.run(&format!(
                            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; {change}; {}",
                            if rng.u8(..3) == 0 { "ROLLBACK" } else { "COMMIT" }
                        ));
                    }
                });
            }
            use_catalog(&mut rig, "[table.t]\non_change = 'mirror'\npreload = true");
            wait_until("every range has been read", || rig.client.stat("warm_done") > ROWS * 9 / 10);
            is_over.store(true, Ordering::SeqCst);
        });
        rig.client.run("MYCACHE.SYNC");
        wait_for_state(&mut rig, "t", "done");
        wait_until("the reloads end", || rig.client.stat("reloading") == 0);
        let rows = rig.db.rows("SELECT CONCAT('HMGET mycache:t:{', id, '} id v'), CONCAT(id, ' ', v) FROM t");
        assert_eq!(rig.client.entries(), rows.len() as i64);
        for row in rows {
            let [command, expected] = [0, 1].map(|column| String::from_utf8(row[column].1.clone().unwrap()).unwrap());
            assert_eq!(rig.client.text(&command), expected);
        }
    }
}

#[test]
fn warmed_rows_hold_every_type_exactly_and_replicate() {
    let (sql, rows) = samples::wide_table();
    let edges = "CREATE TABLE e (id INT AUTO_INCREMENT PRIMARY KEY, v TEXT); INSERT INTO e (v) VALUES ('127'), ('128'), ('-1'), ('-0'), \
        ('007'), ('+5'), ('32767'), ('32768'), ('-32769'), ('8388608'), ('2147483648'), ('9223372036854775808'), ('1e3'), \
        (REPEAT('x', 63)), (REPEAT('x', 64)), (REPEAT('x', 125)), (REPEAT('x', 126)), (REPEAT('x', 4090)), (REPEAT('x', 4096))";
    let mut rig =
        Setup { sql: &format!("{sql}; {edges}"), config: "sanitize-dump-payload yes", ..Setup::default() }.start();
    let replica = crate::hosts::replica_of(&mut rig, "");
    for (table, ids) in [("wide", 0..rows), ("e", 1..20)] {
        rig.client.run(&format!("MYCACHE.WARM {table}"));
        wait_for_state(&mut rig, table, "done");
        ids.for_each(|id| rig.assert_current(table, id));
    }
    let restores = rig.client.info("commandstats", "cmdstat_restore");
    assert!(rig.client.stat("misses") == 0 && restores.contains("failed_calls=0"), "{restores}");
    assert!((3200..=3600).contains(&rig.client.number("TTL mycache:e:{1}")));
    let mut reader = replica.connect();
    wait_until("the replica has the same data", || reader.text("DEBUG DIGEST") == rig.client.text("DEBUG DIGEST"));
}

#[test]
fn a_warm_up_ends_with_its_table_or_with_a_flush() {
    let mut rig = Rig::new(&Rig::rows_up_to(500));
    rig.client.run("MYCACHE.WARM t RATE 10");
    rig.client.run("FLUSHALL");
    wait_for_state(&mut rig, "t", "stopped");
    rig.client.run("MYCACHE.WARM t RATE 10");
    rig.write("DROP TABLE t");
    wait_for_state(&mut rig, "", "stopped");
}
