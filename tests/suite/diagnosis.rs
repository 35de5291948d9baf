//! DOCTOR, INSPECT, VERIFY and the metrics.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testbed::{Redis, Rig, Setup, text, wait_until};

use crate::catalog::use_catalog;
use crate::stress::StopOnDrop;

fn unlogged(sql: &str) -> String {
    format!("SET sql_log_bin = 0; {sql}; SET sql_log_bin = 1")
}

#[test]
fn doing_what_doctor_prints_leaves_no_problem() {
    let sql = "REVOKE REPLICATION SLAVE ON *.* FROM cache; CREATE TABLE `no'key` (v INT); CREATE TABLE other.parent LIKE t; \
        CREATE TABLE `a\"b` (id INT PRIMARY KEY, passwordHash TEXT, api_key TEXT, password_changed_at DATE, parent INT, \
        FOREIGN KEY (parent) REFERENCES other.parent (id) ON DELETE CASCADE); \
        CREATE TABLE resets (token CHAR(32) PRIMARY KEY); CREATE TABLE counted (id INT AUTO_INCREMENT, KEY (id)); \
        CREATE TABLE parted (v INT) PARTITION BY HASH (v); CREATE TABLE memory (id INT PRIMARY KEY) ENGINE = MEMORY";
    let mut rig = Setup { sql, mysqld: Some(&["--binlog-format=MIXED"]), ..Setup::default() }.start();
    let mut catalog = String::from("[table.t]\nwrite = 'behind'\n");
    use_catalog(&mut rig, &catalog);
    let first = rig.client.text("MYCACHE.DOCTOR");
    for word in [
        "binlog_format",
        "REPLICATION SLAVE",
        "no primary key",
        "REFERENCES",
        "passwordHash, api_key.",
        "then reads those from MySQL every time",
        "maxmemory",
        "appendonly",
        "key of resets looks like a secret",
    ] {
        assert!(first.contains(word) && !first.contains(testbed::PASSWORD), "{word} in {first}");
    }
    wait_until("the fixes have worked", || {
        let report = rig.client.text("MYCACHE.DOCTOR");
        for fix in report.split("\nNote:").next().unwrap().lines().filter_map(|line| line.strip_prefix("    ")) {
            match fix.split(' ').next().unwrap() {
                "CONFIG" => _ = rig.client.run(fix),
                "GRANT" | "ALTER" | "SET" => rig.db.run(fix.split("  --").next().unwrap()),
                _ => catalog += &format!("{fix}\n"),
            }
        }
        use_catalog(&mut rig, &catalog);
        report.starts_with("No problems") && rig.client.status("")["health"] == "ok" && report.contains("cascade into")
    });
    rig.db.run("INSERT INTO `no'key` VALUES (1)");
    rig.client.run("CONFIG SET mycache.tables *,ordrs mycache.ttl 0");
    let report = rig.client.text("MYCACHE.DOCTOR");
    assert!(report.contains("ordrs in mycache.tables") && report.contains("ttl of 0"), "{report}");
}

#[test]
fn doctor_names_a_missing_url_a_refused_login_and_missing_hooks() {
    let mut rig = Setup { config: "mycache.feed hooks", ..Setup::default() }.start();
    assert!(rig.client.text("MYCACHE.DOCTOR").contains("MYCACHE.HOOKS 't'"));
    let redis = Redis::start("");
    let mut client = redis.connect();
    assert!(client.text("MYCACHE.DOCTOR").contains("CONFIG SET mycache.url"));
    client.run(&format!("CONFIG SET mycache.url mysql://cache:wrong@127.0.0.1:{}/app", rig.server().port));
    assert!(client.text("MYCACHE.DOCTOR").contains("CREATE USER `cache`"));
    rig.db.run("CREATE USER bare@'127.0.0.1'");
    client.run(&format!("CONFIG SET mycache.url mysql://bare@127.0.0.1:{}/app", rig.server().port));
    assert!(client.text("MYCACHE.DOCTOR").contains("GRANT SELECT ON `app`.* TO `bare`@`127.0.0.1`;"));
}

#[test]
fn inspect_says_why_a_row_is_stale_or_not_cached_and_changes_nothing() {
    let sql = "CREATE TABLE big (id INT PRIMARY KEY, v TEXT); INSERT INTO big VALUES (1, REPEAT('x', 200))";
    let mut rig = Setup { sql, config: "mycache.max-row-bytes 100", ..Setup::default() }.start();
    let inspect = |rig: &mut Rig, id: &str| -> HashMap<String, String> {
        let pairs = rig.client.run(&format!("MYCACHE.INSPECT {id}")).into_map_iter().unwrap();
        pairs.map(|(name, value)| (text(&name), text(&value))).collect()
    };
    assert_eq!((inspect(&mut rig, "t 01")["state"].as_str(), rig.client.entries()), ("not cached", 0));
    assert!(inspect(&mut rig, "big 1")["reason"].contains("max-row-bytes"));
    rig.client.run("MYCACHE.MGET t 1 2");
    assert_eq!(
        (inspect(&mut rig, "t 2")["state"].as_str(), inspect(&mut rig, "t 1")["differences"].as_str()),
        ("absent", "")
    );
    rig.db.run(&unlogged("UPDATE t SET v = 2"));
    let report = inspect(&mut rig, "t 1");
    assert_eq!(
        (&*report["key"], &*report["state"], &*report["differences"]),
        ("mycache:t:{1}", "cached", "column v cached 1 mysql 2")
    );
    assert!(report["ttl_ms"].parse::<u64>().unwrap() > 3_000_000 && report["age_ms"].parse::<u64>().is_ok());
    rig.client.run("ACL SETUSER app on >pw +mycache.inspect ~mycache:big:*");
    rig.client.run("AUTH app pw");
    rig.client.refused("NOPERM", "MYCACHE.INSPECT t 1");
}

#[test]
fn verify_finds_and_repairs_what_no_feed_saw() {
    for feed in ["binlog", "manual"] {
        let mut rig =
            Setup { sql: &Rig::rows_up_to(1000), config: &format!("mycache.feed {feed}"), ..Setup::default() }.start();
        rig.client
            .run(&format!("MYCACHE.MGET t {}", (0..=1000).map(|id| id.to_string()).collect::<Vec<_>>().join(" ")));
        assert_eq!(rig.client.text("MYCACHE.VERIFY t SAMPLE 10"), "checked 10 wrong 0");
        rig.client.v("t 0");
        rig.db.run(&unlogged(
            "UPDATE t SET v = NULL WHERE id < 4; DELETE FROM t WHERE id = 9; INSERT INTO t VALUES (0, 0)",
        ));
        assert_eq!(rig.client.text("MYCACHE.VERIFY *"), "checked 1000 wrong 4");
        (0..10).for_each(|id| rig.assert_current("t", id));
        assert_eq!(rig.client.status("t")["rows_wrong"], "4");
        rig.client.refused("ERR", "MYCACHE.VERIFY t SAMPLE 0");
    }
}

#[test]
fn keys_that_only_look_like_rows_are_never_sent_to_mysql() {
    let mut rig = Rig::manual("GRANT UPDATE ON t TO cache");
    rig.client.v("t 1");
    let stamp = rig.client.text("HGET mycache:t:{1} @mycache");
    for stray in ["{1}:lock", "{abc}", "{01}", "{", "{1); UPDATE t SET v = 77 WHERE id IN (1}"] {
        rig.client.try_parts(&["HSET", &format!("mycache:t:{stray}"), "@mycache", &stamp]).unwrap();
    }
    assert_eq!((rig.client.text("MYCACHE.VERIFY t"), rig.client.hit("t 1")), ("checked 1 wrong 0".into(), Some(1)));
    rig.client.run("DEL mycache:t:{1} mycache:t:{1}:lock mycache:t:{abc} mycache:t:{01} mycache:t:{");
    assert_eq!((rig.client.text("MYCACHE.VERIFY t"), rig.client.v("t 1")), ("checked 0 wrong 0".into(), Some(1)));
}

#[test]
fn changes_in_flight_are_no_alarm_and_the_background_sample_finds_a_wrong_row() {
    let config = "mycache.verify-rate 10000\nmycache.timeout-ms 10000";
    let mut rig = Setup { sql: &Rig::rows_up_to(20), config, is_proxied: true, ..Setup::default() }.start();
    let (all, is_over) = ("MYCACHE.MGET t 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20", &AtomicBool::new(false));
    let mut writer = rig.server().connect();
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        scope.spawn(move || {
            (0..)
                .take_while(|_| !is_over.load(SeqCst))
                .for_each(|id| writer.run(&format!("UPDATE t SET v = v + 1 WHERE id = {id} % 20")))
        });
        for _ in 0..30 {
            rig.client.run(all);
            assert!(rig.client.text("MYCACHE.VERIFY t").ends_with("wrong 0"));
        }
    });
    rig.write("DO 0");
    rig.client.run(all);
    rig.proxy.stall_binlog();
    rig.db.run("UPDATE t SET v = 0");
    assert!(rig.client.text("MYCACHE.VERIFY t").ends_with("wrong 0"));
    rig.proxy.release();
    rig.write("DO 0");
    rig.client.run(all);
    rig.db.run(&unlogged("UPDATE t SET v = 7 WHERE id = 20"));
    wait_until("the sample finds it", || rig.client.stat("rows_wrong") == 1);
    assert_eq!(rig.client.v("t 20"), Some(7));
}

#[test]
fn info_has_the_figures_overall_and_for_each_table() {
    let mut rig = Rig::new("CREATE TABLE `a:b` LIKE t");
    ["MGET t 1 2 3", "GET t 1", "GET a:b 1", "FLUSH t", "STATUS t"]
        .iter()
        .for_each(|line| _ = rig.client.run(&format!("MYCACHE.{line}")));
    rig.client.refused("BADID", "MYCACHE.GET t x");
    let mut info = |name: &str| rig.client.info("mycache", &format!("mycache_{name}"));
    assert!(info("table.t").contains("hits=1,misses=3,") && info("table.t").contains("broad_evictions_flush=1"));
    assert!(info("table.a%3Ab").contains("batch_size_max=1"));
    assert_eq!((info("errors_badid"), info("broad_evictions_flush")), ("1".into(), "1".into()));
    assert!(info("mysql_us_p99").parse::<u64>().unwrap() > 0);
}
