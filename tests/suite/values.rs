//! Each value is what SELECT gives.

use serde_json::json;
use testbed::{Rig, Setup};

use crate::samples;

#[test]
fn every_type_equals_select_on_a_miss_and_on_hits_in_both_protocols() {
    let (sql, rows) = samples::wide_table();
    let mut rig = Rig::manual(&sql);
    let mut resp3 = rig.redis.connect_resp3();
    for id in 0..rows {
        let expected = rig.db.row(&format!("SELECT * FROM wide WHERE id = {id}"));
        // Repeated hits are served another way than the first.
        for _ in 0..5 {
            assert_eq!(rig.client.row(&format!("wide {id}")), expected);
            assert_eq!(resp3.row(&format!("wide {id}")), expected);
            let json = rig.client.text(&format!("MYCACHE.GET wide {id} JSON"));
            assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["id"], id);
        }
    }
    assert_eq!(rig.client.stat("misses"), rows as u64);
    assert!(matches!(resp3.run("MYCACHE.GET wide 1"), redis::Value::Map(_)));
}

#[test]
fn json_rounds_nothing() {
    let mut rig = Rig::manual(
        r#"CREATE TABLE j (id BIGINT UNSIGNED PRIMARY KEY, z INT(5) ZEROFILL, d DECIMAL(30,10), f DOUBLE, doc JSON, b BLOB, s TEXT, n INT, at DATE);
           INSERT INTO j VALUES (18446744073709551615, 42, 12345678901234567890.5, 0.1, '{"a": [1, "é"]}', x'00ff', 'q"\n', NULL, '2024-01-02')"#,
    );
    let got: serde_json::Value =
        serde_json::from_str(&rig.client.text("MYCACHE.GET j 18446744073709551615 JSON")).unwrap();
    let expected = json!({"id": u64::MAX, "z": 42, "d": "12345678901234567890.5000000000", "f": 0.1, "doc": {"a": [1, "é"]},
        "b": "AP8=", "s": "q\"\n", "n": null, "at": "2024-01-02"});
    assert_eq!(got, expected);
}

#[test]
fn invisible_columns_are_served() {
    let mut rig = Rig::manual(
        "CREATE TABLE i (id INT INVISIBLE NOT NULL DEFAULT 7 PRIMARY KEY, v INT); INSERT INTO i VALUES (3)",
    );
    assert_eq!(rig.client.text("MYCACHE.GET i 7"), "id 7 v 3");
}

#[test]
fn any_identifier_works() {
    let mut rig = Rig::manual(
        "CREATE TABLE `a``b; {c}:%.é` (`select` INT PRIMARY KEY, `x``y ?` INT, `:p` INT); INSERT INTO `a``b; {c}:%.é` VALUES (1, 2, 3); \
         CREATE TABLE odd (id INT PRIMARY KEY, `@mycache` TEXT); INSERT INTO odd VALUES (1, 'mine')",
    );
    for table in ["a`b; {c}:%.é", "app.a`b; {c}:%.é"] {
        assert_eq!(
            testbed::text(&rig.client.try_parts(&["MYCACHE.GET", table, "1"]).unwrap()),
            "select 1 x`y ? 2 :p 3"
        );
        assert_eq!(
            testbed::text(&rig.client.try_parts(&["MYCACHE.KEY", table, "1"]).unwrap()),
            "mycache:a`b; %7Bc%7D%3A%25.é:{1}"
        );
    }
    for _ in 0..2 {
        assert_eq!(rig.client.text("MYCACHE.GET odd 1"), "id 1 @mycache mine");
    }
}

#[test]
fn the_servers_session_defaults_cannot_cause_dirty_or_cut_reads() {
    let options =
        ["--transaction-isolation=READ-UNCOMMITTED", "--autocommit=0", "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES"];
    let sql = "INSERT INTO t VALUES (2, 2), (3, 3); COMMIT; SET GLOBAL sql_select_limit = 1";
    let mut rig = Setup { sql, config: "mycache.feed manual", mysqld: Some(&options), ..Setup::default() }.start();
    rig.db.run("UPDATE t SET v = 9");
    assert_eq!(rig.client.text("MYCACHE.MGET t 1 2 3"), "id 1 v 1 id 2 v 2 id 3 v 3");
    rig.db.run("COMMIT");
    assert_eq!(rig.client.v("t 1 FRESH"), Some(9));
}
