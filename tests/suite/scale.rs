//! Thousands of tables and queries: the work for one of them does not grow with the others.

use std::collections::BTreeSet;

use testbed::{Client, Rig, wait_until};

use crate::catalog::{try_catalog, use_catalog};
use crate::hosts::replica_of;

/// Enough that the state key takes several turns to write and to read.
const QUERIES: u64 = 2500;
const TABLES: u64 = 40;

fn query(number: u64, added: u64) -> String {
    format!("[query.q{number}]\nsql = 'SELECT v + {added} AS v FROM t WHERE id = ?'\n")
}

fn queries(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| query(number, number)).collect()
}

fn with_tables() -> Rig {
    let create = |n| format!("CREATE TABLE m{n} (PRIMARY KEY (id)) SELECT id, {n} AS v FROM t");
    Rig::new(&(0..TABLES).map(create).collect::<Vec<_>>().join("; "))
}

/// Gives the reply, and whether it was a hit.
fn read(client: &mut Client, command: &str, name: &str) -> (String, bool) {
    let hits = |client: &mut Client| client.status(name)["hits"].clone();
    let before = hits(client);
    (client.text(&format!("MYCACHE.{command} {name} 1")), hits(client) != before)
}

fn result(client: &mut Client, number: u64) -> (String, bool) {
    read(client, "QUERY", &format!("q{number}"))
}

fn wait_for_all_queries(client: &mut Client) {
    wait_until("every query is loaded", || {
        client.info("mycache_node", "mycache_loaded_queries") == QUERIES.to_string()
    });
}

#[test]
fn reload_checks_each_new_query_once_and_keeps_the_results_of_the_others() {
    let mut rig = Rig::new("CREATE TABLE u LIKE t");
    let prepared = rig.db.counter("Com_stmt_prepare");
    use_catalog(&mut rig, &queries(0..QUERIES));
    assert_eq!(rig.client.stat("loaded_queries"), QUERIES);
    assert!(rig.db.counter("Com_stmt_prepare") - prepared < QUERIES * 5 / 4);
    (0..QUERIES).step_by(100).for_each(|number| _ = result(&mut rig.client, number));

    let prepared = rig.db.counter("Com_stmt_prepare");
    use_catalog(&mut rig, &format!("[table.u]\nexclude = ['v']\n{}{}", query(0, 7), queries(2..QUERIES + 1)));
    assert!(rig.db.counter("Com_stmt_prepare") - prepared <= 4);
    assert_eq!(result(&mut rig.client, 0), ("v 8".into(), false));
    assert_eq!(result(&mut rig.client, QUERIES), (format!("v {}", QUERIES + 1), false));
    rig.client.refused("NOQUERY", "MYCACHE.QUERY q1 1");

    let mistaken = format!("{}[query.z]\nsql = 'SELECT nope FROM t'", queries(1..QUERIES));
    assert!(try_catalog(&mut rig, &mistaken).unwrap_err().contains("nope"));
    for number in (100..QUERIES).step_by(100) {
        assert_eq!(result(&mut rig.client, number), (format!("v {}", number + 1), true));
    }
}

#[test]
fn reload_refuses_a_loaded_query_that_ddl_has_just_broken() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, &queries(0..3));
    rig.db.run("ALTER TABLE t RENAME COLUMN v TO w");
    assert!(rig.client.refused("ERR", "MYCACHE.RELOAD").contains("Unknown column"));
}

#[test]
fn redis_answers_while_reload_waits_for_the_file() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, "");
    let path = rig.redis.path("catalog.toml");
    std::fs::remove_file(&path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut reloader = rig.redis.connect();
    reloader.send("MYCACHE.RELOAD");
    // This returns once the module has opened the other end.
    let mut pipe = std::fs::File::options().write(true).open(&path).unwrap();
    assert_eq!(rig.client.v("t 1"), Some(1));
    std::io::Write::write_all(&mut pipe, query(4, 4).as_bytes()).unwrap();
    drop(pipe);
    reloader.receive().unwrap();
    assert_eq!(rig.client.text("MYCACHE.QUERY q4 1"), "v 5");
}

#[test]
fn whatever_forgets_every_query_leaves_no_old_result_and_keeps_the_counters() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, &queries(0..QUERIES));
    for (round, sql) in (1..).zip([None, Some("GRANT INSERT ON app.t TO cache"), Some("ALTER TABLE t ADD w INT")]) {
        let sample = || (0..QUERIES).step_by(250);
        sample().for_each(|number| _ = result(&mut rig.client, number));
        rig.db.run("SET sql_log_bin = 0; UPDATE t SET v = v + 1; SET sql_log_bin = 1");
        let misses = rig.client.stat("misses");
        match sql {
            Some(sql) => rig.write(sql),
            None => _ = rig.client.run("MYCACHE.FLUSH *"),
        }
        for number in sample() {
            assert_eq!(result(&mut rig.client, number), (format!("v {}", number + 1 + round), false), "{sql:?}");
        }
        wait_for_all_queries(&mut rig.client);
        assert_eq!(rig.client.stat("misses"), misses + sample().count() as u64);
    }
    result(&mut rig.client, 0);
    rig.write("CREATE INDEX v ON t (v)");
    rig.write("UPDATE t SET v = 70");
    assert_eq!(result(&mut rig.client, 0), ("v 70".into(), false));
}

#[test]
fn a_replica_is_sent_only_the_pages_of_the_state_key_that_change() {
    let mut rig = with_tables();
    use_catalog(&mut rig, &queries(0..QUERIES));
    let config = format!("mycache.catalog {}", rig.redis.path("catalog.toml").display());
    let replica = replica_of(&mut rig, &config);
    let mut reader = replica.connect();
    let mut wait_for_hit = |rig: &mut Rig, command: &str, name: &str, expected: &str| {
        wait_until("the replica hits", || {
            read(&mut rig.client, command, name);
            read(&mut reader, command, name) == (expected.into(), true)
        });
    };
    for number in (0..QUERIES).step_by(250) {
        wait_for_hit(&mut rig, "QUERY", &format!("q{number}"), &format!("v {}", number + 1));
    }
    let sent = |rig: &mut Rig| rig.client.info("replication", "master_repl_offset").parse::<u64>().unwrap();
    let before = sent(&mut rig);
    wait_for_hit(&mut rig, "GET", "m3", "id 1 v 3");
    rig.write("UPDATE m3 SET v = 4");
    rig.write("ALTER TABLE m3 ADD w INT DEFAULT 5");
    wait_for_hit(&mut rig, "GET", "m3", "id 1 v 4 w 5");
    rig.db.run("SET sql_log_bin = 0; UPDATE t SET v = 2; SET sql_log_bin = 1");
    rig.client.run("MYCACHE.FLUSH q250");
    wait_for_hit(&mut rig, "QUERY", "q250", "v 252");
    // All pages together have over 300,000 bytes.
    assert!(sent(&mut rig) - before < 40_000);

    rig.client.run("DEL mycache:@state");
    rig.write("UPDATE t SET v = 3");
    for number in (0..QUERIES).step_by(250) {
        wait_for_hit(&mut rig, "QUERY", &format!("q{number}"), &format!("v {}", number + 3));
    }
}

#[test]
fn a_restart_keeps_the_tables_of_every_page_but_no_flushed_one() {
    let mut rig = with_tables();
    (0..TABLES).for_each(|table| _ = rig.client.v(&format!("m{table} 1")));
    rig.client.run("MYCACHE.SYNC");
    rig.db.run("SET sql_log_bin = 0; UPDATE m2 SET v = 0; SET sql_log_bin = 1");
    rig.client.run("MULTI");
    ["MYCACHE.FLUSH m2", "EXEC", "SAVE"].iter().for_each(|line| _ = rig.client.run(line));
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    rig.client.run("MYCACHE.SYNC");
    for table in 0..TABLES {
        let expected = if table == 2 { ("id 1 v 0".into(), false) } else { (format!("id 1 v {table}"), true) };
        assert_eq!(read(&mut rig.client, "GET", &format!("m{table}")), expected);
    }
}

#[test]
fn info_has_a_line_for_each_and_a_section_for_the_busiest() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, &queries(0..300));
    (150..250).for_each(|number| _ = result(&mut rig.client, number));
    let mut listed = |section: &str| -> Vec<u64> {
        let info = rig.client.text(&format!("INFO {section}"));
        let numbers =
            info.lines().filter_map(|line| line.strip_prefix("mycache_query.q")?.split(':').next()?.parse().ok());
        let mut numbers: Vec<u64> = numbers.collect();
        numbers.sort_unstable();
        numbers
    };
    assert_eq!([listed("mycache"), listed("everything")], [(); 2].map(|()| Vec::from_iter(0..300)));
    assert_eq!((listed("mycache_busiest"), listed("mycache_node")), (Vec::from_iter(150..250), Vec::new()));

    (0..2).for_each(|_| _ = result(&mut rig.client, 150));
    rig.client.run("MYCACHE.FLUSH q150");
    let (status, line) = (rig.client.status("q150"), rig.client.info("mycache", "mycache_query.q150"));
    let pairs: BTreeSet<&str> = line.split(',').collect();
    for name in ["hits", "misses", "hit_rate", "rows_stored", "tables_dropped", "mysql_us_max"] {
        assert!(pairs.contains(&*format!("{name}={}", status[name])), "{name} in {line}");
    }
    assert!(pairs.contains("hit_rate=0.6667") && pairs.contains("broad_evictions_flush=1"), "{line}");
}

#[test]
fn info_leaves_out_the_least_read_beyond_500() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, &queries(0..520));
    result(&mut rig.client, 519);
    let info = rig.client.text("INFO mycache");
    assert_eq!(info.lines().filter(|line| line.starts_with("mycache_query.")).count(), 500);
    assert!(info.contains("mycache_query.q519:"));
}
