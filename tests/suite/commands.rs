//! The commands' arguments, replies and metadata.

use testbed::{Rig, text, wait_until};

#[test]
fn options_take_any_order_and_letter_case() {
    let mut rig = Rig::manual("INSERT INTO t VALUES (2, NULL)");
    assert_eq!(rig.client.text("mycache.get t 1 fields 2 V id"), "v 1 id 1");
    assert_eq!(rig.client.text("MYCACHE.GET t 2 json FRESH Fields 1 v"), r#"{"v":null}"#);
    assert_eq!(rig.client.text("MYCACHE.MGETJSON app.t 2 9 1"), r#"{"id":2,"v":null}  {"id":1,"v":1}"#);
    assert_eq!(rig.client.run("MYCACHE.GET t 9 JSON"), redis::Value::Nil);
    assert_eq!(rig.client.run("MYCACHE.MGET t 9"), redis::Value::Array(vec![redis::Value::Nil]));
}

#[test]
fn wrong_usage_gets_its_own_code() {
    let mut rig = Rig::manual("");
    for line in [
        "GET t",
        "GET t 1 2",
        "GET t 1 FIELDS",
        "GET t 1 FIELDS 0",
        "GET t 1 FIELDS 2 v",
        "GET t 1 FIELDS -1 v",
        "KEY t 1 2",
        "STATUS t t",
        "FLUSH",
        "_carrier",
        "_apply DEL k",
    ] {
        rig.client.refused("ERR", &format!("MYCACHE.{line}"));
    }
    for command in
        ["GET nope 1", "MGET nope 1", "KEY nope 1", "INVALIDATE nope 1", "FLUSH nope", "STATUS nope", "GET T 1"]
    {
        rig.client.refused("NOTABLE", &format!("MYCACHE.{command}"));
    }
    rig.client.refused("NOCOLUMN", "MYCACHE.GET t 9 FIELDS 1 nope");
    rig.db.run("CREATE TABLE nope (id INT PRIMARY KEY)");
    assert_eq!(rig.client.row("nope 1"), None);
}

#[test]
fn with_a_manual_feed_rows_stay_until_they_are_invalidated() {
    let mut rig = Rig::manual("");
    assert_eq!((rig.client.v("t 1"), rig.client.v("t 2")), (Some(1), None));
    rig.db.run("UPDATE t SET v = 5; INSERT INTO t VALUES (2, 2)");
    assert_eq!((rig.client.hit("t 1"), rig.client.hit("t 2")), (Some(1), None));
    assert_eq!(rig.client.number("MYCACHE.INVALIDATE t 1 2 3 1"), 1);
    assert!(!rig.client.exists("mycache:t:{1}"));
    assert_eq!((rig.client.v("t 1"), rig.client.v("t 2")), (Some(5), Some(2)));
}

#[test]
fn fresh_reads_mysql_and_corrects_the_cache() {
    let mut rig = Rig::manual("");
    rig.client.run("MYCACHE.MGET t 1 2");
    rig.db.run("UPDATE t SET id = 2");
    assert_eq!((rig.client.v("t 1 FRESH"), rig.client.v("t 2 FRESH")), (None, Some(1)));
    assert_eq!((rig.client.hit("t 1"), rig.client.hit("t 2")), (None, Some(1)));
    rig.db.run("ALTER TABLE t ADD w INT DEFAULT 4");
    assert_eq!(rig.client.text("MYCACHE.GET t 2 FRESH FIELDS 1 w"), "w 4");
}

#[test]
fn flush_takes_effect_at_once_and_frees_only_its_own_keys() {
    let mut rig = Rig::manual(&(Rig::rows_up_to(5000) + "; CREATE TABLE u LIKE t; INSERT INTO u VALUES (1, 1)"));
    let ids: Vec<String> = (1..=5000).map(|id| id.to_string()).collect();
    for line in
        [&format!("MYCACHE.MGET t {}", ids.join(" ")), "MYCACHE.GET u 1", "SET mine 1", "HSET mycache:t:{mine} a 1"]
    {
        rig.client.run(line);
    }
    rig.db.run("UPDATE t SET v = 0; UPDATE u SET v = 0");
    rig.client.run("MYCACHE.FLUSH t");
    assert_eq!((rig.client.v("t 5000"), rig.client.hit("u 1")), (Some(0), Some(1)));
    wait_until("the sweep ends", || rig.client.entries() == 4);
    rig.client.run("MYCACHE.FLUSH *");
    wait_until("the sweep ends", || rig.client.entries() == 2);
    assert_eq!(rig.client.v("u 1"), Some(0));
}

#[test]
fn a_miss_inside_multi_or_a_script_is_refused_and_its_retry_hits() {
    let mut rig = Rig::manual("INSERT INTO t VALUES (2, 2)");
    let in_multi = |rig: &mut Rig, line| {
        rig.client.run("MULTI");
        rig.client.run(line);
        rig.client.text("EXEC")
    };
    assert!(in_multi(&mut rig, "MYCACHE.GET t 1").starts_with("WOULDBLOCK"));
    wait_until("the row is stored", || rig.client.exists("mycache:t:{1}"));
    assert_eq!(in_multi(&mut rig, "MYCACHE.GET t 1"), "id 1 v 1");
    assert_eq!(in_multi(&mut rig, "MYCACHE.INVALIDATE t 1"), "1");
    wait_until("the refusal is known", || in_multi(&mut rig, "MYCACHE.GET nope 1").starts_with("NOTABLE"));

    let script = ["EVAL", "return redis.call('MYCACHE.GET', 't', '2')", "0"];
    assert!(rig.client.try_parts(&script).unwrap_err().contains("WOULDBLOCK"));
    wait_until("the row is stored", || rig.client.exists("mycache:t:{2}"));
    assert_eq!(text(&rig.client.try_parts(&script).unwrap()), "id 2 v 2");
}

#[test]
fn commands_carry_docs_and_route_by_id() {
    let mut rig = Rig::manual("");
    let docs = rig.client.text("COMMAND DOCS mycache.get");
    assert!(["summary", "table", "FIELDS", "JSON", "FRESH"].iter().all(|word| docs.contains(word)), "{docs}");
    assert!(
        rig.client
            .text("MYCACHE.HELP")
            .contains("MYCACHE.GET table id [id ...] [FIELDS numcolumns column [column ...]] [JSON] [COLUMNS] [FRESH]")
    );
    for (command, range) in [("get", "2 2 1"), ("mget", "2 2 1"), ("invalidate", "2 2 1"), ("status", "0 0 0")] {
        let info = rig.client.run(&format!("COMMAND INFO mycache.{command}")).into_sequence().unwrap().remove(0);
        assert_eq!(
            info.as_sequence().unwrap()[3..6].iter().map(text).collect::<Vec<_>>().join(" "),
            range,
            "{command}"
        );
    }
}

#[test]
fn status_and_info_count_reads() {
    let mut rig = Rig::manual("");
    (0..4).for_each(|_| _ = rig.client.v("t 1"));
    let status = rig.client.status("");
    assert_eq!([&status["health"], &status["mode"], &status["hit_rate"]], ["ok", "manual", "0.7500"]);
    assert_eq!(rig.client.status("t")["hits"], "3");
    assert_eq!(rig.client.info("mycache", "mycache_misses"), "1");
}

#[test]
fn status_names_the_server_and_the_database() {
    let mut rig = Rig::manual("");
    rig.client.v("t 1");
    let uuid = if testbed::is_mariadb() { "NULL" } else { "@@server_uuid" };
    let name = format!("SELECT CONCAT_WS(' ', CONCAT(@@hostname, ':', @@port), @@datadir, @@server_id, {uuid})");
    let status = rig.client.status("");
    assert_eq!(status["mysql_server"], rig.db.value(&name).unwrap());
    assert_eq!([&status["mysql_database"], &status["sql"]], ["app", "0"]);
}
