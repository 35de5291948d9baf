//! MySQL down, slow, restarted or closing connections.

use std::time::Instant;

use testbed::{Redis, Rig, Setup, free_port, wait_until};

use crate::coalescing::held_read;

#[test]
fn the_module_loads_without_a_url_or_a_server_and_says_so() {
    let redis = Redis::start("");
    let mut client = redis.connect();
    assert!(client.refused("MYSQLDOWN", "MYCACHE.GET t 1").contains("mycache.url"));
    assert_eq!(client.status("")["health"], "unconfigured");
    let port = free_port();
    client.run(&format!("CONFIG SET mycache.url {}", Rig::url_of(port)));
    assert!(client.refused("MYSQLDOWN", "MYCACHE.GET t 1").contains(&format!("127.0.0.1:{port}")));
    assert_eq!(client.status("")["health"], "down");
}

#[test]
fn service_returns_by_itself_after_a_restart() {
    let mut rig = Setup { config: "mycache.feed manual", mysqld: Some(&[]), ..Setup::default() }.start();
    rig.client.v("t 1");
    rig.server().stop();
    rig.client.refused("MYSQLDOWN", "MYCACHE.GET t 2");
    assert_eq!(rig.client.hit("t 1"), Some(1));
    rig.server().resume();
    wait_until("health is back, with no read to prompt it", || rig.client.status("")["health"] == "ok");
    assert_eq!(rig.client.v("t 2"), None);
}

#[test]
fn closed_idle_connections_cause_no_error() {
    let mut rig = Rig::manual("");
    for id in 2..6 {
        assert_eq!(rig.client.v(&format!("t {id}")), None);
        // Kills in quick succession can hit both of a background job's tries to connect, and that is an outage.
        std::thread::sleep(std::time::Duration::from_millis(300));
        rig.db.kill_module_connections();
    }
}

#[test]
fn a_slow_answer_times_out_and_a_late_one_confuses_nothing() {
    let mut rig =
        Setup { config: "mycache.feed manual\nmycache.timeout-ms 500", is_proxied: true, ..Setup::default() }.start();
    rig.client.v("t 2");
    let mut waiter = held_read(&rig, "t 1");
    assert_eq!(rig.client.text("PING"), "PONG");
    assert!(waiter.receive().unwrap_err().starts_with("MYSQLTIMEOUT"));
    rig.proxy.release();
    assert_eq!((waiter.v("t 1"), waiter.v("t 3")), (Some(1), None));
}

#[test]
fn a_frozen_server_gives_timeouts_and_then_recovers() {
    let mut rig =
        Setup { config: "mycache.feed manual\nmycache.timeout-ms 500", mysqld: Some(&[]), ..Setup::default() }.start();
    rig.client.v("t 2");
    rig.server().signal("STOP");
    for _ in 0..3 {
        let error = rig.client.try_run("MYCACHE.GET t 1").unwrap_err();
        assert!(error.starts_with("MYSQLTIMEOUT") || error.starts_with("MYSQLDOWN"), "{error}");
    }
    rig.server().signal("CONT");
    wait_until("reads work", || rig.client.try_run("MYCACHE.GET t 1").is_ok());
}

#[test]
fn failing_reads_do_not_multiply_into_connection_attempts() {
    let mut rig = Setup { config: "mycache.feed manual", is_proxied: true, ..Setup::default() }.start();
    rig.client.v("t 1");
    rig.proxy.down();
    let (before, began) = (rig.proxy.accepted(), Instant::now());
    std::thread::scope(|scope| {
        for thread in 0..20 {
            let mut client = rig.redis.connect();
            scope.spawn(move || {
                (2..22).for_each(|id| _ = client.refused("MYSQLDOWN", &format!("MYCACHE.GET t {thread}{id}0")))
            });
        }
    });
    let allowed = 8 + began.elapsed().as_millis() as usize / 200;
    assert!(rig.proxy.accepted() - before <= allowed, "{} attempts", rig.proxy.accepted() - before);
}

#[test]
fn stale_if_error_serves_past_the_bound_only_while_mysql_is_unreachable() {
    let sql = "REVOKE REPLICATION SLAVE ON *.* FROM cache";
    let config = "mycache.max-stale-ms 100\nmycache.stale-if-error-ms 60000";
    let mut rig = Setup { sql, config, is_proxied: true, ..Setup::default() }.start();
    wait_until("the row is stored", || rig.client.v("t 1").is_some() && rig.client.exists("mycache:t:{1}"));
    rig.proxy.down();
    rig.db.run("UPDATE t SET v = 2");
    wait_until("the bound has passed", || rig.client.v("t 1") == Some(1) && rig.client.stat("stale_hits") > 0);
    rig.client.refused("MYSQLDOWN", "MYCACHE.GET t 1 FRESH");
    rig.client.refused("MYSQLDOWN", "MYCACHE.MGET t 1 2");
    rig.proxy.up();
    wait_until("the new row shows", || rig.client.v("t 1") == Some(2));
}
