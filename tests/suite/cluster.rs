//! A real cluster of three shards.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use testbed::{Cluster, Rig, Router, text, wait_until};

use crate::catalog::use_catalog;
use crate::replicas::{Increments, node_config, stress_rig};
use crate::stress::{Current, StopOnDrop, Tally};
use crate::write_through::GRANT;

fn start(sql: &str, catalog: &str) -> (Rig, Cluster) {
    let mut rig = Rig::new(&format!("{GRANT}; {sql}"));
    use_catalog(&mut rig, catalog);
    rig.client.run("CONFIG SET mycache.feed manual");
    let cluster = Cluster::start(&node_config(&mut rig), 0);
    (rig, cluster)
}

fn on_all(cluster: &Cluster, line: &str) -> Vec<String> {
    (0..3).map(|node| cluster.connect(node).text(line)).collect()
}

fn total(cluster: &Cluster, stat: &str) -> u64 {
    (0..3).map(|node| cluster.connect(node).stat(stat)).sum()
}

#[test]
fn calls_route_by_id_key_or_name_and_odd_ids_are_right() {
    let sql = "CREATE TABLE s (id VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO s VALUES ('a}b', 1), ('{x}y', 1), ('Ann', 1), ('5%', 1); \
        CREATE TABLE pair (a INT, b INT, v INT, PRIMARY KEY (a, b)); INSERT INTO pair VALUES (1, 2, 1), (1, 3, 1)";
    let (mut rig, cluster) =
        start(sql, "[query.top]\nsql = 'SELECT v FROM t'\n[query.one]\nsql = 'SELECT v FROM t WHERE id = ?'");
    let cached = [
        "GET t 1",
        "GETKEY mycache:t:{1}",
        "GET s Ann",
        "MGET pair 1 2 1 3",
        "QUERY one 1",
        "QUERY top",
        "QUERY top top",
    ];
    let odd = [
        "GET t 001",
        "GET s ann",
        "GET s a}b",
        "GET s {x}y",
        "GET s 5%",
        "GETKEY mycache:s:{a%7Db}",
        "QUERY one 01",
        "QUERY top FRESH",
    ];
    let mut router = Router::default();
    for v in 2..5 {
        rig.db.run(&format!("UPDATE t SET v = {v}; UPDATE s SET v = {v}; UPDATE pair SET v = {v}"));
        on_all(&cluster, "MYCACHE.SYNC");
        for line in cached.iter().chain(&odd).cycle().take(30) {
            let reply = text(&router.insist(cluster.nodes[v % 3].port, &[], &format!("MYCACHE.{line}")));
            assert!(reply.ends_with(&format!("v {v}")), "{line}: {reply}");
        }
    }
    for line in cached.iter().chain(&["QUERY top JSON"]).map(|line| format!("MYCACHE.{line}")) {
        router.insist(cluster.nodes[0].port, &[], &line);
        let misses = total(&cluster, "misses");
        cluster.ports().into_iter().for_each(|port| _ = router.insist(port, &[], &line));
        assert_eq!(total(&cluster, "misses"), misses, "{line}");
    }
    cluster.connect(0).refused("MOVED", "MYCACHE.GET t 1");
    assert!(router.run(cluster.nodes[0].port, &[], "MYCACHE.MGET t 1 2", &[]).unwrap_err().starts_with("CROSSSLOT"));
}

#[test]
fn each_shard_warms_mirrors_and_hands_out_ids_for_its_own_slots() {
    let catalog = "[table.t]\non_change = 'mirror'\nwrite = 'behind'\nid_owner = 'redis'";
    let (mut rig, cluster) = start(&Rig::rows_up_to(300), catalog);
    on_all(&cluster, "MYCACHE.WARM t");
    (0..30).for_each(|node| _ = cluster.connect(node % 3).run("MYCACHE.INSERT t FIELDS 1 v 0"));
    rig.db.run("INSERT INTO t VALUES (9000, 1)");
    on_all(&cluster, "MYCACHE.DRAIN");
    wait_until("each row is on one shard", || {
        on_all(&cluster, "KEYS mycache:t:*").join(" ").split_whitespace().count() == 331
    });
    assert_eq!(total(&cluster, "dead_letters"), 0);
    let mut router = Router::default();
    for key in on_all(&cluster, "KEYS mycache:t:*").join(" ").split_whitespace() {
        assert_eq!(text(&router.insist(cluster.nodes[0].port, &[], &format!("EXISTS {key}"))), "1");
    }
    assert!(router.run(cluster.nodes[0].port, &[], "MYCACHE.INCRBY t 007 v 1", &[]).unwrap_err().contains("'7'"));
}

#[test]
fn the_plugin_reaches_every_shard_and_follows_a_slot() {
    let (mut rig, cluster) =
        start(&format!("GRANT TRIGGER ON app.* TO cache; {}", Rig::rows_up_to(9)), "[table.t]\nfeed = 'hooks'");
    let config =
        format!("servers = ['redis://127.0.0.1:{}']\nkey_prefixes = ['k']\ntimeout_ms = 20000", cluster.nodes[0].port);
    rig.server().configure_plugin(&config);
    rig.run_hooks_script("t");
    let (mut router, port) = (Router::default(), cluster.nodes[0].port);
    for v in 10..13 {
        rig.db.run(&format!("UPDATE t SET v = {v}"));
        (1..=9).for_each(|id| {
            assert_eq!(text(&router.insist(port, &[], &format!("MYCACHE.GET t {id}"))), format!("id {id} v {v}"))
        });
    }
    (0..3).for_each(|node| assert_eq!(cluster.connect(node).status("t")["mode"], "hooks"));
    assert_eq!(rig.db.value("SELECT mycache_invalidate('t', '001', 2, 3)").unwrap(), "0");
    assert_eq!(text(&router.insist(port, &[], "EXISTS mycache:t:{1}")), "0");
    let slot = cluster.slot("k");
    let mut round_trip = |value: &str| {
        assert_eq!(rig.db.value(&format!("SELECT redis_set('k', '{value}')")).unwrap(), "0");
        assert_eq!(rig.db.value("SELECT redis_get('k')").unwrap(), value);
        assert_eq!(rig.db.value("SELECT redis_del('k')").unwrap(), "0");
    };
    round_trip("before");
    cluster.move_slot(slot, cluster.owner(0, slot), (cluster.owner(0, slot) + 1) % 3, || round_trip("midway"));
    round_trip("after");
}

/// Runs the stress test with a write-behind client for each row, and gives what those were told.
fn stress(
    rig: &mut Rig,
    cluster: &mut Cluster,
    wait: &[&str],
    mut upset: impl FnMut(&mut Cluster, u32),
) -> Vec<Increments> {
    let (ports, is_over, mut round) = (&cluster.ports(), &AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        let writers: Vec<_> = (0..4).map(|id| scope.spawn(move || Increments::run(ports, id, wait, is_over))).collect();
        Tally::run_on(rig, ports, 120, Current::OnRequest, |_, _| {
            round += 1;
            upset(cluster, round);
        });
        is_over.store(true, SeqCst);
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    })
}

#[test]
fn through_resharding_no_read_is_wrong_and_no_queued_write_is_lost() {
    let mut rig = stress_rig();
    let mut cluster = Cluster::start(&node_config(&mut rig), 0);
    let increments = stress(&mut rig, &mut cluster, &[], |cluster, round| {
        let slot = if round % 50 == 0 { 0 } else { cluster.slot(&(round / 10 % 4).to_string()) };
        let from = cluster.owner(0, slot);
        if round % 10 == 0 && (round % 30 != 0 || !cluster.move_slot_atomically(slot, from, (from + 1) % 3)) {
            cluster.move_slot(slot, from, (from + 1) % 3, || {});
        }
    });
    on_all(&cluster, "MYCACHE.DRAIN");
    increments.iter().enumerate().for_each(|(id, own)| own.check(&mut rig, id));
}

#[test]
fn through_shard_failovers_no_read_is_wrong_and_no_confirmed_write_is_lost() {
    let mut rig = stress_rig();
    let mut cluster = Cluster::start(&node_config(&mut rig), 3);
    let increments = stress(&mut rig, &mut cluster, &["WAIT 1 100"], |cluster, round| {
        let promoted = match round {
            40 => 3,
            80 => 4,
            _ => return,
        };
        if promoted == 4 {
            cluster.nodes[1].kill();
        }
        let mut client = cluster.connect(promoted);
        // Redis gives a failover up after five seconds.
        let mut asked: Option<Instant> = None;
        wait_until("the replica is promoted", || {
            if asked.is_none_or(|at| at.elapsed().as_secs() > 5) {
                let _ = client.try_run(if promoted == 4 { "CLUSTER FAILOVER TAKEOVER" } else { "CLUSTER FAILOVER" });
                asked = Some(Instant::now());
            }
            client.info("replication", "role") == "master"
        });
    });
    [2, 3, 4].into_iter().for_each(|node| _ = cluster.connect(node).run("MYCACHE.DRAIN"));
    increments.iter().enumerate().for_each(|(id, own)| own.check(&mut rig, id));
}

#[test]
fn a_replica_redirects_unless_asked_to_read_and_no_invalidation_is_lost_in_a_migration() {
    let mut rig = stress_rig();
    let cluster = Cluster::start(&node_config(&mut rig), 1);
    let mut replica = cluster.connect(3);
    for line in ["GET t 3", "INCRBY w 3 v 1", "INVALIDATE t 3"] {
        replica.refused("MOVED", &format!("MYCACHE.{line}"));
    }
    replica.run("READONLY");
    assert_eq!(replica.v("t 3"), Some(0));
    replica.refused("MOVED", "MYCACHE.INCRBY w 3 v 1");
    cluster.move_slot(cluster.slot("3"), 0, 1, || {
        let mut target = cluster.connect(1);
        target.run("ASKING");
        target.refused("TRYAGAIN", "MYCACHE.INVALIDATE t 3");
    });
}
