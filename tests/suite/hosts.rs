//! States of the Redis server in which a careless write would crash it or leave a wrong row.

use testbed::{Redis, Rig, Setup, text, wait_until};

use crate::coalescing::held_read;

pub fn replica_of(rig: &mut Rig, config: &str) -> Redis {
    let replica = Redis::start(&format!(
        "mycache.url {}\nreplicaof 127.0.0.1 {}\n{config}",
        Rig::url_of(rig.server().port),
        rig.redis.port
    ));
    wait_until("the replica is online", || rig.client.info("replication", "slave0").contains("online"));
    wait_until("the replica is linked", || replica.connect().info("replication", "master_link_status") == "up");
    replica
}

#[test]
fn during_a_write_pause_reads_stay_right_and_nothing_is_written() {
    let mut rig = Rig::manual("INSERT INTO t VALUES (2, 2)");
    let _replica = replica_of(&mut rig, "");
    rig.client.v("t 1");
    rig.client.run("CLIENT PAUSE 30000 WRITE");
    rig.db.run("UPDATE t SET v = 5");
    assert_eq!(rig.client.number("MYCACHE.INVALIDATE t 1"), 1);
    assert_eq!((rig.client.v("t 1"), rig.client.v("t 2")), (Some(5), Some(5)));
    assert_eq!(rig.client.text("KEYS *{*"), "mycache:t:{1}");
    rig.client.run("CLIENT UNPAUSE");
    wait_until("the held eviction is applied", || rig.client.entries() == 0);
}

#[test]
fn a_failover_with_a_fill_in_flight_crashes_nothing_and_keeps_no_old_row() {
    let config = "mycache.feed manual\nmycache.timeout-ms 20000";
    let mut rig = Setup { config, is_proxied: true, ..Setup::default() }.start();
    let replica = replica_of(&mut rig, config);
    rig.client.v("t 1");
    let _waiter = held_read(&rig, "t 2");
    rig.db.run("UPDATE t SET v = 2");
    rig.client.run("FAILOVER");
    let mut promoted = replica.connect();
    wait_until("the replica is promoted", || promoted.info("replication", "role") == "master");
    rig.proxy.release();
    assert_eq!((promoted.v("t 1"), promoted.hit("t 1")), (Some(2), Some(2)));
    assert_eq!(rig.redis.connect().v("t 1"), Some(2));
}

#[test]
fn a_replica_reads_mysql_and_stores_nothing() {
    let mut rig = Rig::manual("");
    let replica = replica_of(&mut rig, "mycache.feed manual");
    let mut reader = replica.connect();
    assert_eq!((reader.v("t 1"), reader.v("t 2"), reader.entries()), (Some(1), None, 0));
    rig.db.run("INSERT INTO t VALUES (2, 2)");
    rig.client.run("MYCACHE.INVALIDATE t 2");
    assert_eq!(reader.v("t 2"), Some(2));
    reader.refused("READONLY", "MYCACHE.INVALIDATE t 1");
}

#[test]
fn in_a_cluster_ids_that_hash_apart_from_their_key_are_still_right() {
    let sql = "CREATE TABLE s (id VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO s VALUES ('', 1), ('a}b', 1), ('{x}y', 1), ('Ann', 1)";
    let mut rig = Setup { sql, config: "mycache.feed manual\ncluster-enabled yes", ..Setup::default() }.start();
    rig.client.run("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("the cluster is up", || rig.client.text("CLUSTER INFO").contains("cluster_state:ok"));
    for (round, id) in (2..).zip(["", "a}b", "{x}y", "ann", "Ann"]) {
        rig.client.try_parts(&["MYCACHE.GET", "s", id]).unwrap();
        rig.db.run(&format!("UPDATE s SET v = {round}"));
        rig.client.try_parts(&["MYCACHE.INVALIDATE", "s", id]).unwrap();
        assert!(
            text(&rig.client.try_parts(&["MYCACHE.GET", "s", id]).unwrap()).ends_with(&format!("v {round}")),
            "{id}"
        );
    }
    (0..5).for_each(|_| assert_eq!(rig.client.hit("s Ann"), Some(6)));
    rig.client.v("t 1");
    rig.db.run("UPDATE t SET v = 3");
    rig.client.run("MYCACHE.INVALIDATE t 001");
    assert_eq!(rig.client.v("t 1"), Some(3));
}
