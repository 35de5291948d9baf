//! In a cluster, a call reaches its row's shard or is told where that is, also where Redis does not route it.

use testbed::{Cluster, Rig};

/// Only `INVALIDATE` evicts. The ids 3 and 7 are on the first node, in different slots.
fn start(config: &str) -> (Rig, Cluster) {
    let mut rig = Rig::manual(&Rig::rows_up_to(7));
    let url = Rig::url_of(rig.server().port);
    let cluster =
        Cluster::start(&format!("mycache.url {url}\nmycache.feed manual\nmycache.verify-rate 0\n{config}"), 0);
    (rig, cluster)
}

#[test]
fn invalidate_in_a_transaction_or_script_of_another_slot_works_or_is_refused() {
    let (mut rig, cluster) = start("");
    let mut client = cluster.connect(0);
    for (v, is_script) in [(10, false), (11, true)] {
        client.v("t 3");
        client.hit("t 3");
        rig.db.run(&format!("UPDATE t SET v = {v}"));
        let outcome = if is_script {
            client.try_parts(&["EVAL", "redis.call('GET', KEYS[1]) redis.call('MYCACHE.INVALIDATE', 't', 3)", "1", "7"])
        } else {
            for line in ["MULTI", "SET 7 x", "MYCACHE.INVALIDATE t 3"] {
                client.run(line);
            }
            client.try_run("EXEC")
        };
        if let Err(error) = outcome {
            assert!(error.to_lowercase().contains("slot"), "{error}");
            client.run("MYCACHE.INVALIDATE t 3");
        }
        assert_eq!(client.v("t 3"), Some(v));
    }
}

#[test]
fn a_node_takes_no_invalidate_for_a_slot_that_is_leaving_or_has_just_left() {
    let (_rig, cluster) = start("");
    let slot = cluster.slot("3");
    for (from, to) in [(0, 1), (1, 0), (0, 1)] {
        let mut source = cluster.connect(from);
        source.run("MYCACHE.INVALIDATE t 3");
        cluster.hand_over_slot(slot, from, to, || {
            let error = source.try_run("MYCACHE.INVALIDATE t 3").unwrap_err();
            assert!(error.starts_with("ASK") || error.starts_with("TRYAGAIN"), "{error}");
        });
        for line in ["MYCACHE.GET t 3", "MYCACHE.INVALIDATE t 3"] {
            source.refused("MOVED", line);
        }
        cluster.await_owner(slot, to);
    }
}

#[test]
fn invalidate_works_as_soon_as_a_move_is_called_off() {
    let (_rig, cluster) = start("");
    let (slot, mut client) = (cluster.slot("3"), cluster.connect(0));
    for _ in 0..3 {
        client.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", cluster.id(1)));
        assert!(client.try_run("MYCACHE.INVALIDATE t 3").is_err());
        client.run(&format!("CLUSTER SETSLOT {slot} STABLE"));
        assert_eq!(client.number("MYCACHE.INVALIDATE t 3"), 0);
    }
}

#[test]
fn the_modules_redirects_name_the_same_endpoint_as_redis() {
    let (_rig, cluster) = start("cluster-announce-hostname localhost");
    let mut client = cluster.connect(0);
    for kind in ["ip", "hostname", "unknown-endpoint"] {
        client.run(&format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
        testbed::wait_until("the node's name is known", || !client.refused("MOVED", "GET 1").contains('?'));
        assert_eq!(client.refused("MOVED", "MYCACHE.GET t 1"), client.refused("MOVED", "GET 1"));
    }
}
