//! BATCH: any reads in one round trip.

use testbed::{Client, Cluster, Rig, Setup, text, wait_until};

use crate::catalog::use_catalog;
use crate::find::SHOP;
use crate::hosts::replica_of;

const CATALOG: &str = "[query.bought]\nsql = 'SELECT o.id FROM users u JOIN orders o ON o.user_id = u.id WHERE u.pin = ? ORDER BY o.id'\n";
/// Tabs separate the words of a statement, and spaces those of a read.
const PAGE: [&str; 5] = [
    "GET users 2 FIELDS 1 pin",
    "find orders user_id 2 FIELDS 1 id JSON",
    "QUERY bought 1",
    "SQL SELECT\tCOUNT(*)\tFROM\torders\tWHERE\tuser_id=? 1 COLUMNS",
    "GET users 9",
];
const REPLIES: [&str; 5] = ["pin 2", r#"[{"id":3}]"#, "id 1 id 2 id 4", "COUNT(*) bigint 3", ""];

fn words_of(reads: &[impl AsRef<str>]) -> Vec<String> {
    let counted = |read: &str| format!("{} {read}", read.split(' ').count());
    let line = reads.iter().fold("MYCACHE.BATCH".to_owned(), |line, read| line + " " + &counted(read.as_ref()));
    line.split(' ').map(String::from).collect()
}

#[track_caller]
fn batch(client: &mut Client, reads: &[impl AsRef<str>]) -> Vec<String> {
    client.try_parts(&words_of(reads)).unwrap().into_sequence().unwrap().iter().map(text).collect()
}

fn codes(replies: &[String]) -> Vec<&str> {
    replies.iter().map(|reply| reply.split(' ').next().unwrap()).collect()
}

fn shop() -> Rig {
    let mut rig = Setup { sql: SHOP, config: "mycache.sql yes", is_proxied: true, ..Setup::default() }.start();
    use_catalog(&mut rig, CATALOG);
    rig
}

#[test]
fn it_gives_each_reads_reply_on_misses_and_hits_in_both_protocols() {
    let mut rig = shop();
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        (0..6).for_each(|_| assert_eq!(batch(&mut client, &PAGE), REPLIES));
        rig.write("UPDATE users SET email = CONCAT('x', email) WHERE id = 2");
        assert_eq!(batch(&mut client, &PAGE), REPLIES);
    }
    assert_eq!(rig.client.stat("misses"), 5 + 2);
    assert!(rig.client.text("MYCACHE.HELP").contains("MYCACHE.BATCH numwords word [word ...]"));
    for (command, word) in [("batch", "numwords"), ("find", "LIMIT"), ("sql", "COLUMNS"), ("mget", "BATCH")] {
        assert!(rig.client.text(&format!("COMMAND DOCS mycache.{command}")).contains(word));
    }
}

#[test]
fn an_error_fails_its_own_read_and_a_wrong_count_the_batch() {
    let mut rig = shop();
    let reads = [
        "GET nothing 1",
        "GET users x",
        "GET t 1",
        "FIND orders note a",
        "QUERY none",
        "DELETEROW t 1",
        "GET t",
        "SQL DO\t0",
    ];
    let expected = ["NOTABLE", "BADID", "id", "NOINDEX", "NOQUERY", "ERR", "ERR", "NOQUERY"];
    assert_eq!(codes(&batch(&mut rig.client, &reads)), expected);
    for words in ["3 GET t 1 4 GET t 1", "GET t 1", "0 3 GET t 1", "99999999999999999999 GET"] {
        rig.client.refused("ERR", &format!("MYCACHE.BATCH {words}"));
    }
    assert_eq!(batch(&mut rig.client, &["GET t 1"; 10_000]).len(), 10_000);
    assert!(rig.client.try_parts(&words_of(&["GET t 1"; 10_001])).unwrap_err().contains("at most 10000"));
}

#[test]
fn a_locked_table_times_out_only_its_own_reads() {
    let mut rig = shop();
    batch(&mut rig.client, &["GET t 0", "GET users 0"]);
    let mut locker = rig.server().connect();
    locker.run("LOCK TABLES app.t WRITE");
    assert_eq!(codes(&batch(&mut rig.client, &["GET t 1", "GET users 1", "GET t 0"])), ["MYSQLTIMEOUT", "id", ""]);
}

#[test]
fn misses_go_out_together_one_job_for_each_table_index_or_query() {
    let mut rig = shop();
    let reads = |ids: std::ops::Range<u32>| -> Vec<String> {
        ids.flat_map(|id| {
            ["GET users", "GET t", "FIND orders user_id", "QUERY bought"].map(|read| format!("{read} {id}"))
        })
        .collect()
    };
    batch(&mut rig.client, &reads(0..1));
    rig.client.run("CONFIG SET mycache.timeout-ms 60000");
    let (queries, mut client) = (rig.client.stat("queries"), rig.redis.connect());
    rig.proxy.hold_reply_to("u.pin =  1 ");
    client.send_parts(&words_of(&reads(1..11)));
    rig.proxy.wait_for_held_reply();
    // The others do not wait for the query, whose one request has had all ten of its parameters.
    wait_until("only the query's reads wait", || rig.client.stat("waiting_calls") == 10);
    assert_eq!(rig.client.stat("queries"), queries + 4);
    rig.proxy.release();
    let replies = client.receive().unwrap().into_sequence().unwrap();
    assert_eq!([3, 7, 11].map(|index| text(&replies[index])), ["id 1 id 2 id 4", "id 3", ""]);
    let misses = rig.client.stat("misses");
    rig.write("UPDATE orders SET id = 7 WHERE id = 3");
    assert_eq!(batch(&mut rig.client, &["QUERY bought 1", "QUERY bought 2"]), ["id 1 id 2 id 4", "id 7"]);
    assert_eq!(rig.client.stat("misses"), misses + 1);
}

#[test]
fn a_parameter_that_fails_or_is_slow_does_not_fail_the_others_of_its_query() {
    let mut rig = Rig::new(&Rig::rows_up_to(2000));
    let slow =
        "SELECT COUNT(*) AS n FROM t a, t b, t c WHERE a.id <= ? AND b.id <= a.id AND c.v + b.v < a.v AND c.id <= a.id";
    let failing = "SELECT (SELECT v FROM t WHERE id <= ?) AS v";
    use_catalog(&mut rig, &format!("[query.slow]\nsql = '{slow}'\n[query.failing]\nsql = '{failing}'"));
    let replies = batch(
        &mut rig.client,
        &["QUERY slow 1", "QUERY slow 2000", "QUERY slow 3", "QUERY failing 0", "QUERY failing 2", "QUERY failing 1"],
    );
    assert_eq!(codes(&replies), ["n", "MYSQLTIMEOUT", "n", "v", "MYSQLERR", "v"]);
}

#[test]
fn the_acl_is_checked_for_each_read_as_if_it_were_alone() {
    let mut rig = shop();
    let rules = "+mycache.batch (+mycache.get %R~mycache:users:{1}) (+mycache.query %R~mycache:*)";
    rig.client.run(&format!("ACL SETUSER web on >pw {rules}"));
    let mut web = rig.redis.connect();
    web.run("AUTH web pw");
    for _ in 0..2 {
        let replies =
            batch(&mut web, &["GET users 1", "QUERY bought 1", "GET users 2", "FIND users id 1", "SQL SELECT\t1"]);
        assert_eq!(codes(&replies), ["id", "id", "NOPERM", "NOPERM", "NOPERM"]);
    }
}

#[test]
fn in_a_script_hits_are_answered_and_misses_are_fetched_for_next_time() {
    let mut rig = shop();
    rig.client.v("t 1");
    let mut run = || {
        rig.client.run("MULTI");
        rig.client.run("MYCACHE.BATCH 3 GET t 1 3 GET t 2");
        text(&rig.client.run("EXEC"))
    };
    assert!(run().starts_with("id 1 v 1 WOULDBLOCK"));
    wait_until("the miss is cached", || run() == "id 1 v 1 ");
}

#[test]
fn its_replies_have_the_size_limit_of_mget() {
    let mut rig =
        Rig::new("CREATE TABLE b (id INT PRIMARY KEY, body LONGBLOB); INSERT INTO b VALUES (1, REPEAT('x', 1 << 20))");
    for _ in 0..2 {
        let replies = batch(&mut rig.client, &["GET b 1"; 130]);
        assert_eq!(replies.iter().filter(|reply| reply.contains("ask for fewer")).count(), 3);
    }
}

#[test]
fn a_client_that_leaves_or_a_restart_of_the_source_loses_no_read() {
    let mut rig = shop();
    batch(&mut rig.client, &PAGE);
    rig.client.run("CONFIG SET mycache.timeout-ms 60000");
    let mut locker = rig.server().connect();
    locker.run("LOCK TABLES app.orders WRITE");
    let [mut staying, mut leaving] = [(); 2].map(|()| rig.redis.connect());
    for client in [&mut staying, &mut leaving] {
        client.send_parts(&words_of(&["GET users 2 FIELDS 1 pin", "FIND orders user_id 1 LIMIT 1 FIELDS 1 id"]));
    }
    wait_until("both wait", || rig.client.stat("waiting_calls") == 2);
    drop(leaving);
    rig.client.run("CONFIG SET mycache.tables *,other");
    drop(locker);
    assert_eq!(text(&staying.receive().unwrap()), "pin 2 id 1");
    wait_until("no call waits", || rig.client.stat("waiting_calls") == 0);
}

#[test]
fn a_replica_serves_all_four_reads() {
    let mut rig = shop();
    let config = format!("mycache.sql yes\nmycache.catalog {}", rig.redis.path("catalog.toml").display());
    let replica = replica_of(&mut rig, &config);
    let mut reader = replica.connect();
    wait_until("the replica hits", || {
        let hits = reader.stat("hits");
        assert_eq!([&mut rig.client, &mut reader].map(|client| batch(client, &PAGE[..4])), [&REPLIES[..4]; 2]);
        reader.stat("hits") == hits + 4
    });
    rig.db.run("DELETE FROM orders WHERE id = 3");
    reader.run("MYCACHE.SYNC");
    assert_eq!(batch(&mut reader, &PAGE)[1], "[]");
}

#[test]
fn in_a_cluster_each_node_answers_its_own_reads_and_says_where_the_others_belong() {
    let mut rig = shop();
    let (url, catalog) = (Rig::url_of(rig.server().port), rig.redis.path("catalog.toml"));
    let cluster =
        Cluster::start(&format!("mycache.url {url}\nmycache.sql yes\nmycache.catalog {}", catalog.display()), 0);
    let reads: Vec<String> =
        PAGE.map(String::from).into_iter().chain((1..20).map(|id| format!("FIND users id {id}"))).collect();
    let expected = batch(&mut rig.client, &reads);
    let total_misses = || (0..3).map(|node| cluster.connect(node).stat("misses")).sum::<u64>();
    for _ in 0..2 {
        let replies = [0, 1, 2].map(|node| batch(&mut cluster.connect(node), &reads));
        for (index, (read, expected)) in reads.iter().zip(&expected).enumerate() {
            let owner =
                (0..3).find(|&node| replies[node][index] == *expected).unwrap_or_else(|| panic!("{read}: {replies:?}"));
            let alone: Vec<String> = format!("MYCACHE.{read}").split(' ').map(String::from).collect();
            assert_eq!(text(&cluster.connect(owner).try_parts(&alone).unwrap()), *expected);
            for other in (0..3).filter(|&node| node != owner) {
                let redirect = cluster.connect(other).try_parts(&alone).unwrap_err();
                assert!(redirect.starts_with("MOVED") && redirect == replies[other][index], "{redirect}: {replies:?}");
            }
        }
        assert_eq!(total_misses(), reads.len() as u64);
    }
}
