//! Misses share queries, block only their own client, and are cancelled by an invalidation.

use testbed::{Client, Rig, Setup, text, wait_until};

fn proxied(sql: &str) -> Rig {
    let mut rig =
        Setup { sql, config: "mycache.feed manual\nmycache.timeout-ms 20000", is_proxied: true, ..Setup::default() }
            .start();
    rig.client.run("MYCACHE.STATUS t");
    rig
}

/// A client whose GET has been answered by MySQL, with the answer held in the proxy.
pub fn held_read(rig: &Rig, arguments: &str) -> Client {
    let mut client = rig.redis.connect();
    rig.proxy.hold_reply_to("`id` IN (");
    client.send(&format!("MYCACHE.GET {arguments}"));
    rig.proxy.wait_for_held_reply();
    client
}

fn waiting_readers(rig: &mut Rig, ids: impl Iterator<Item = u32>) -> Vec<Client> {
    let before = rig.client.stat("misses");
    let mut clients = Vec::new();
    for id in ids {
        clients.push(rig.redis.connect());
        clients.last_mut().unwrap().send(&format!("MYCACHE.GET t {id}"));
    }
    wait_until("all have missed", || rig.client.stat("misses") == before + clients.len() as u64);
    clients
}

#[test]
fn five_hundred_clients_missing_one_key_read_it_from_mysql_once() {
    let mut rig = proxied("");
    let reads = rig.db.counter("Handler_read_key");
    let first = held_read(&rig, "t 1");
    let others = waiting_readers(&mut rig, std::iter::repeat_n(1, 499));
    rig.proxy.release();
    for mut client in others.into_iter().chain([first]) {
        assert_eq!(text(&client.receive().unwrap()), "id 1 v 1");
    }
    assert_eq!((rig.db.counter("Handler_read_key") - reads, rig.client.stat("queries")), (1, 1));
}

#[test]
fn misses_of_different_keys_gather_into_one_query() {
    let mut rig = proxied(&Rig::rows_up_to(100));
    rig.client.run("CONFIG SET mycache.pool-size 1");
    let _first = held_read(&rig, "t 1");
    let others = waiting_readers(&mut rig, 2..=100);
    rig.proxy.release();
    for (id, mut client) in (2..).zip(others) {
        assert_eq!(text(&client.receive().unwrap()), format!("id {id} v {id}"));
    }
    assert_eq!(rig.client.stat("queries"), 2);
}

#[test]
fn an_invalidation_cancels_a_fill_in_flight() {
    let mut rig = proxied("");
    for (id, change, evict, old) in [
        (1, "UPDATE t SET v = 7", "INVALIDATE t 1", "id 1 v 1"),
        (2, "INSERT INTO t VALUES (2, 7)", "INVALIDATE t 2", ""),
    ] {
        let mut early = held_read(&rig, &format!("t {id}"));
        rig.db.run(change);
        rig.client.run(&format!("MYCACHE.{evict}"));
        rig.proxy.release();
        assert_eq!(text(&early.receive().unwrap()), old);
        assert_eq!(rig.client.v(&format!("t {id}")), Some(7));
    }
}

#[test]
fn a_reader_after_an_invalidation_does_not_wait_for_the_cancelled_fill() {
    let mut rig = proxied("");
    let mut early = held_read(&rig, "t 1");
    rig.db.run("UPDATE t SET v = 2");
    rig.client.run("MYCACHE.INVALIDATE t 1");
    assert_eq!(rig.client.v("t 1"), Some(2));
    rig.proxy.release();
    early.receive().unwrap();
    assert_eq!(rig.client.hit("t 1"), Some(2));
}

#[test]
fn a_fresh_read_joins_no_query_already_sent_and_is_not_overwritten_by_it() {
    let mut rig = proxied("");
    let mut early = held_read(&rig, "t 1");
    rig.db.run("UPDATE t SET v = 2");
    assert_eq!(rig.client.v("t 1 FRESH"), Some(2));
    rig.proxy.release();
    early.receive().unwrap();
    assert_eq!(rig.client.hit("t 1"), Some(2));
}

#[test]
fn a_fill_outlives_the_client_that_started_it() {
    let mut rig = proxied("");
    drop(held_read(&rig, "t 1"));
    let mut unblocked = rig.redis.connect();
    let id = unblocked.number("CLIENT ID");
    unblocked.send("MYCACHE.GET t 1");
    wait_until("the client is unblocked", || rig.client.number(&format!("CLIENT UNBLOCK {id}")) == 1);
    assert!(unblocked.receive().unwrap_err().starts_with("MYSQLTIMEOUT"));
    rig.proxy.release();
    wait_until("the row is stored", || rig.client.exists("mycache:t:{1}"));
    assert_eq!(unblocked.text("PING"), "PONG");
}

#[test]
fn a_locked_table_holds_up_no_other() {
    let mut rig = proxied("CREATE TABLE u LIKE t; INSERT INTO u VALUES (1, 3)");
    rig.db.run("CREATE TABLE a LIKE t; CREATE TABLE b LIKE t; LOCK TABLES t WRITE, a WRITE, b WRITE");
    let mut blocked = vec![rig.redis.connect(), rig.redis.connect()];
    blocked.iter_mut().zip(["a", "b"]).for_each(|(client, table)| client.send(&format!("MYCACHE.GET {table} 1")));
    blocked.extend(waiting_readers(&mut rig, 1..=200));
    assert_eq!(rig.client.v("u 1"), Some(3));
    rig.db.run("UNLOCK TABLES");
    blocked.into_iter().for_each(|mut client| _ = client.receive().unwrap());
}
