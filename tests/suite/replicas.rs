//! Replicas, FAILOVER and Sentinel.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use redis::Value;
use testbed::{Client, Proxy, Redis, Rig, Router, Setup, eventually, text, wait_until};

use crate::catalog::use_catalog;
use crate::hosts::replica_of;
use crate::stress::{Current, StopOnDrop, TABLE, Tally};
use crate::write_through::writable;

fn is_hit(client: &mut Client, line: &str) -> bool {
    let hits = client.stat("hits");
    client.try_run(line).is_ok() && client.stat("hits") > hits
}

fn wait_for_hit(client: &mut Client, line: &str) {
    wait_until(&format!("{line} hits"), || is_hit(client, line));
}

/// The catalog line for another node of the same deployment.
fn same_catalog(rig: &Rig) -> String {
    format!("appendonly yes\nmycache.catalog {}", rig.redis.path("catalog.toml").display())
}

#[test]
fn a_replica_serves_its_primarys_rows_and_results_and_follows_ddl() {
    let mut rig = Rig::new("INSERT INTO t VALUES (2, 2)");
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT SUM(v) AS v FROM t'");
    let config = same_catalog(&rig);
    let replica = replica_of(&mut rig, &config);
    let mut reader = replica.connect();
    for sql in [
        "DO 0",
        "UPDATE t SET v = 5",
        "ALTER TABLE t ADD w INT DEFAULT 3",
        "TRUNCATE t; INSERT INTO t (id, v) VALUES (1, 9)",
    ] {
        rig.db.run(sql);
        reader.run("MYCACHE.SYNC");
        for (line, sql) in
            [("MYCACHE.GET t 1", "SELECT * FROM t WHERE id = 1"), ("MYCACHE.QUERY q", "SELECT SUM(v) AS v FROM t")]
        {
            let expected = rig.db.row(sql).unwrap();
            let expected: Vec<String> = expected
                .into_iter()
                .flat_map(|(name, value)| [name, String::from_utf8(value.unwrap()).unwrap()])
                .collect();
            wait_until("the replica hits", || {
                rig.client.run(line);
                assert_eq!(reader.text(line), expected.join(" "));
                is_hit(&mut reader, line)
            });
        }
    }
    assert_eq!(
        (reader.v("t 2"), reader.exists("mycache:t:{2}"), reader.status("")["mode"].as_str()),
        (None, false, "replica")
    );
}

#[test]
fn with_its_link_cut_a_replica_stops_serving_hits_within_the_bound() {
    let mut rig = Setup { config: "mycache.max-stale-ms 1000", ..Setup::default() }.start();
    let link = Proxy::start(rig.redis.port);
    let url = Rig::url_of(rig.server().port);
    let replica =
        Redis::start(&format!("mycache.url {url}\nmycache.max-stale-ms 1000\nreplicaof 127.0.0.1 {}", link.port));
    let mut reader = replica.connect();
    rig.client.v("t 1");
    wait_until("the replica is linked", || reader.info("replication", "master_link_status") == "up");
    wait_for_hit(&mut reader, "MYCACHE.GET t 1");
    link.stall();
    rig.db.run("UPDATE t SET v = 2");
    let committed = std::time::Instant::now();
    wait_until("the change shows", || {
        let (is_late, v) = (committed.elapsed().as_millis() > 1000, reader.v("t 1"));
        assert!(!is_late || v == Some(2));
        v == Some(2)
    });
    assert_eq!(reader.text("HGET mycache:t:{1} v"), "1");
}

#[test]
fn after_failover_the_new_primary_has_the_rows_the_feed_and_the_queue() {
    let sql = "INSERT INTO t VALUES (2, 2), (3, 3)";
    let mut rig = writable("behind", Setup { sql, ..Setup::default() }, &[], "");
    let config = same_catalog(&rig);
    let replica = replica_of(&mut rig, &config);
    rig.install_plugin("key_prefixes = ['k']\ntimeout_ms = 20000");
    let mut holder = rig.server().connect();
    holder.run("BEGIN; SELECT * FROM t WHERE id = 3 FOR UPDATE");
    ["MYCACHE.MGET t 1 2", "MYCACHE.SYNC", "MYCACHE.INCRBY t 3 v 10", "WAIT 1 0", "FAILOVER"]
        .iter()
        .for_each(|line| _ = rig.client.run(line));
    rig.db.run("UPDATE t SET v = 20 WHERE id = 2");
    let mut promoted = replica.connect();
    wait_until("the replica is promoted", || promoted.info("replication", "role") == "master");
    promoted.run("MYCACHE.SYNC");
    assert_eq!((promoted.v("t 2"), promoted.hit("t 1"), promoted.v("t 3")), (Some(20), Some(1), Some(13)));
    holder.run("COMMIT");
    promoted.run("MYCACHE.DRAIN");
    assert_eq!(rig.db.value("SELECT v FROM t WHERE id = 3").unwrap(), "13");
    let mut old = rig.redis.connect();
    wait_for_hit(&mut old, "MYCACHE.GET t 1");
    old.refused("READONLY", "MYCACHE.INCRBY t 3 v 1");
    wait_until("only one node follows the binlog", || {
        rig.db.rows("SELECT 1 FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'").len() == 1
    });
    assert_eq!((rig.db.value("SELECT redis_set('k', 'v')").unwrap(), promoted.text("GET k")), ("0".into(), "v".into()));
}

/// What one client was told about its increments of one row.
#[derive(Default, Debug)]
pub struct Increments {
    /// Acknowledged, and with `WAIT` also confirmed by a replica.
    pub safe: i64,
    pub doubtful: i64,
}

impl Increments {
    pub fn run(ports: &[u16], id: usize, wait: &[&str], is_over: &AtomicBool) -> Self {
        let (mut own, mut router, mut turn) = (Self::default(), Router::default(), 0);
        while !is_over.load(SeqCst) {
            match router.run(ports[turn % ports.len()], &[], &format!("MYCACHE.INCRBY w {id} v 1"), wait) {
                Ok(replies) if replies.get(1).is_none_or(|count| *count != Value::Int(0)) => own.safe += 1,
                Ok(_) => own.doubtful += 1,
                Err(error) => {
                    assert!(Router::is_passing(&error) || error.contains("WAIT cannot"), "{error}");
                    own.doubtful += i64::from(!wait.is_empty() && !error.starts_with("READONLY"));
                    turn += 1;
                }
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        own
    }

    #[track_caller]
    pub fn check(&self, rig: &mut Rig, id: usize) {
        let v = rig.db.value(&format!("SELECT v FROM w WHERE id = {id}")).unwrap().parse().unwrap();
        assert!(self.safe > 0 && (self.safe..=self.safe + self.doubtful).contains(&v), "{v} for {self:?}");
    }
}

/// Adds the write-behind table `w`, and the query that the stress test also reads.
pub fn stress_rig() -> Rig {
    let sql = format!("{TABLE}; CREATE TABLE w LIKE t; INSERT INTO w SELECT * FROM t");
    let mut rig = writable("behind", Setup { sql: &sql, ..Setup::default() }, &[], "");
    use_catalog(&mut rig, "[table.w]\nwrite = 'behind'\n[query.t]\nsql = 'SELECT v FROM t WHERE id = ?'");
    rig
}

pub fn node_config(rig: &mut Rig) -> String {
    format!("mycache.url {}\n{}", Rig::url_of(rig.server().port), same_catalog(rig))
}

#[test]
fn through_a_sentinel_failover_no_read_is_wrong_and_no_confirmed_write_is_lost() {
    let mut rig = stress_rig();
    let config = node_config(&mut rig);
    let mut primary = Redis::start(&config);
    let replica = Redis::start(&format!("{config}\nreplicaof 127.0.0.1 {}", primary.port));
    wait_until("the replica is linked", || replica.connect().info("replication", "master_link_status") == "up");
    let sentinel = Redis::sentinel(&format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 3000",
        primary.port
    ));
    wait_until("Sentinel knows the replica", || {
        sentinel.connect().text("SENTINEL REPLICAS main").contains("master-link-status ok")
    });
    rig.install_plugin(&format!(
        "key_prefixes = ['k']\nsentinels = ['redis://127.0.0.1:{}']\nsentinel_master = 'main'",
        sentinel.port
    ));
    wait_until("the plug-in finds the primary", || {
        rig.db.value("SELECT redis_set('k', 'old')").is_some() && primary.connect().exists("k")
    });
    let (ports, is_over, mut round) = ([primary.port, replica.port], &AtomicBool::new(false), 0);
    let increments = std::thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        let writer = scope.spawn(|| Increments::run(&ports, 1, &["WAIT 1 100"], is_over));
        Tally::run_on(&mut rig, &ports, 200, Current::OnRequest, |rig, _| {
            round += 1;
            match round {
                60 => primary.kill(),
                100 => {
                    wait_until("the plug-in finds the new primary", || {
                        rig.db.value("SELECT redis_set('k', 'new')").is_some()
                    });
                    assert_eq!(replica.connect().text("GET k"), "new");
                    // As Sentinel would tell it some seconds later.
                    primary.add_config(&format!("replicaof 127.0.0.1 {}", replica.port));
                    primary.resume();
                }
                _ => {}
            }
        });
        is_over.store(true, SeqCst);
        writer.join().unwrap()
    });
    eventually("the queue drains", || replica.connect().try_run("MYCACHE.DRAIN").ok().map(|reply| text(&reply)));
    increments.check(&mut rig, 1);
}
