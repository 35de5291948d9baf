//! Stated limits are enforced, and memory stays bounded under floods.

use testbed::{Client, Rig, Setup};

use crate::coalescing::held_read;

pub fn mget(ids: std::ops::Range<u64>) -> String {
    ids.fold("MYCACHE.MGET t".to_owned(), |line, id| line + " " + &id.to_string())
}

pub fn used_memory(client: &mut Client) -> i64 {
    client.info("memory", "used_memory").parse().unwrap()
}

#[test]
fn too_many_or_too_long_ids_are_refused() {
    let mut rig = Rig::manual("CREATE TABLE s (id VARCHAR(9) PRIMARY KEY)");
    assert_eq!(rig.client.run(&mget(0..10_000)).as_sequence().unwrap().len(), 10_000);
    assert!(rig.client.refused("ERR", &mget(0..10_001)).contains("10000"));
    assert!(rig.client.refused("BADID", &format!("MYCACHE.GET s {}", "x".repeat(1 << 20))).len() < 200);
    assert!(rig.client.refused("NOTABLE", &format!("MYCACHE.GET {} 1", "x".repeat(1 << 20))).len() < 200);
}

#[test]
fn a_reply_cannot_multiply_a_large_row_without_bound() {
    let mut rig =
        Rig::manual("CREATE TABLE big (id INT PRIMARY KEY, v LONGTEXT) SELECT 1 AS id, REPEAT('x', 1 << 20) AS v");
    // First as misses, then as hits.
    for command in ["MGET", "MGET", "MGETJSON"] {
        assert!(
            rig.client.refused("ERR", &format!("MYCACHE.{command} big{}", " 1".repeat(10_000))).contains("128 MiB")
        );
    }
    rig.client.refused("ERR", "MYCACHE.GET big 1 FIELDS 2 v v JSON");
}

#[test]
fn an_oversized_row_is_served_without_being_stored() {
    let mut rig = Rig::manual(
        "CREATE TABLE b (id INT PRIMARY KEY, body LONGBLOB); INSERT INTO b VALUES (1, REPEAT('x', 5000000))",
    );
    rig.assert_current("b", 1);
    assert_eq!((rig.client.entries(), rig.client.stat("fills_skipped")), (0, 1));
}

#[test]
fn a_full_queue_answers_overloaded() {
    let config = "mycache.feed manual\nmycache.pool-size 1\nmycache.timeout-ms 20000";
    let mut rig = Setup { config, is_proxied: true, ..Setup::default() }.start();
    let _first = held_read(&rig, "t 1");
    let mut waiters: Vec<Client> = (0..10).map(|_| rig.redis.connect()).collect();
    (1..).zip(&mut waiters).for_each(|(block, client)| client.send(&mget(block * 10_000..(block + 1) * 10_000)));
    testbed::wait_until("the queue is full", || rig.client.stat("queued_ids") == 100_000);
    rig.client.refused("OVERLOADED", "MYCACHE.GET t 2");
    rig.proxy.release();
    waiters.iter_mut().for_each(|client| _ = client.receive().unwrap());
}

#[test]
fn floods_of_absent_ids_and_unknown_tables_take_bounded_memory() {
    let mut rig = Rig::manual("");
    let mut flood = |round: u64| {
        (0..15)
            .map(|block| (round * 15 + block) * 10_000)
            .for_each(|first| _ = rig.client.run(&mget(first..first + 10_000)));
        (0..2500).for_each(|table| _ = rig.client.refused("NOTABLE", &format!("MYCACHE.GET t{round}_{table} 1")));
        used_memory(&mut rig.client)
    };
    let (first, second) = (flood(1), flood(2));
    assert!(first < 20 << 20 && second - first < 3 << 20, "{first} then {second}");
}

#[test]
fn where_redis_cannot_evict_the_cache_leaves_room_for_the_application() {
    for policy in ["noeviction", "volatile-lru\nmycache.ttl 0"] {
        let config = format!("mycache.feed manual\nmaxmemory 8mb\nmaxmemory-policy {policy}");
        let mut rig = Setup { sql: &Rig::rows_up_to(100_000), config: &config, ..Setup::default() }.start();
        (0..100).for_each(|block| _ = rig.client.run(&mget(block * 1000 + 1..block * 1000 + 1001)));
        assert!(rig.client.stat("fills_skipped") > 0 && rig.client.stat("rows_stored") > 1000);
        assert_eq!(rig.client.text("SET mine 1"), "OK");
        assert_eq!(rig.client.v("t 100000"), Some(100_000));
    }
}

#[test]
fn a_batch_of_unexpectedly_large_rows_is_stored_a_little_at_a_time() {
    let mut rig = Rig::manual(
        &(Rig::rows_up_to(40) + "; ALTER TABLE t ADD body LONGBLOB; UPDATE t SET body = REPEAT('x', 500000)"),
    );
    rig.client.run(&mget(1..41));
    // No read brings more than 2 MiB.
    assert!(rig.client.entries() == 40 && rig.client.stat("queries") >= 10);
}
