//! An id finds what MySQL would find, and nothing else.

use testbed::{Rig, text};

use crate::samples;

const NAMES: &str = "CREATE TABLE u (id VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT); \
    INSERT INTO u VALUES ('Alice', 1), ('bob', 2), ('Zoë', 3)";

#[test]
fn every_key_type_is_found_and_cached() {
    let mut rig = Rig::manual(&samples::key_tables());
    let rows = samples::assert_key_tables_current(&mut rig);
    samples::assert_key_tables_current(&mut rig);
    assert_eq!((rig.client.stat("misses"), rig.client.stat("hits")), (rows, rows));
}

#[test]
fn text_that_is_no_value_of_the_key_is_an_error() {
    let mut rig = Rig::manual("INSERT INTO t VALUES (0, 0), (7, 7)");
    for id in ["1abc", "abc", "1.0", "1e0", "99999999999", "1'"] {
        assert!(rig.client.refused("BADID", &format!("MYCACHE.GET t {id}")).contains(id));
    }
    assert!(rig.client.try_parts(&["MYCACHE.GET", "t", ""]).unwrap_err().starts_with("BADID"));
    assert_eq!(rig.client.v("t 007"), Some(7));
    assert_eq!(rig.client.hit("t 7"), Some(7));
    assert_eq!(rig.client.text("MYCACHE.KEY t 007"), "mycache:t:{7}");
}

#[test]
fn a_composite_key_takes_one_argument_for_each_column_in_key_order() {
    let mut rig = Rig::manual(
        "CREATE TABLE c (a INT, b VARCHAR(9), v INT, PRIMARY KEY (b, a)); INSERT INTO c VALUES (1, 'JSON', 5), (2, 'x:y', 6)",
    );
    assert_eq!(rig.client.text("MYCACHE.MGET c JSON 1 X:Y 2 none 3"), "a 1 b JSON v 5 a 2 b x:y v 6 ");
    assert_eq!(rig.client.hit("c JSON 1"), Some(5));
    assert_eq!(rig.client.text("MYCACHE.KEY c X:Y 02"), "mycache:c:{x:y}:2");
    assert!(rig.client.refused("BADID", "MYCACHE.GET c JSON").contains("(b, a)"));
    rig.client.refused("BADID", "MYCACHE.MGET c JSON 1 x");
}

#[test]
fn a_not_null_unique_key_stands_in_for_a_primary_key() {
    let mut rig = Rig::manual(
        "CREATE TABLE q (n INT UNIQUE, code CHAR(3) NOT NULL UNIQUE, v INT); INSERT INTO q VALUES (1, 'abc', 4); \
         CREATE TABLE keyless (n INT UNIQUE); CREATE VIEW seen AS SELECT * FROM t",
    );
    assert_eq!(rig.client.v("q abc"), Some(4));
    assert!(rig.client.refused("NOTABLE", "MYCACHE.GET keyless 1").contains("no primary key"));
    rig.client.refused("NOTABLE", "MYCACHE.GET seen 1");
    rig.db.run("CREATE TABLE inexact (id DOUBLE(10, 2) PRIMARY KEY)");
    assert!(rig.client.refused("NOTABLE", "MYCACHE.GET inexact 1.14").contains("double(10,2)"));
}

#[test]
fn spellings_share_one_entry_under_the_rows_own_key() {
    let mut rig = Rig::manual(NAMES);
    assert_eq!(
        rig.client.text("MYCACHE.MGET u alice ALICE nobody zoe bob"),
        "id Alice v 1 id Alice v 1  id Zoë v 3 id bob v 2"
    );
    assert_eq!(rig.client.entries(), 3);
    assert_eq!(
        (rig.client.hit("u ALICE"), rig.client.hit("u Alice"), rig.client.hit("u nobody")),
        (Some(1), Some(1), None)
    );
    assert_eq!(rig.client.text("MYCACHE.KEY u aLiCe"), "mycache:u:{Alice}");
}

#[test]
fn any_spelling_invalidates_every_spelling() {
    let mut rig = Rig::manual(NAMES);
    for (round, (stored, named)) in
        [("Alice", "aLICE "), ("bob", "BOB"), ("Zoë", "zoe"), ("Alice", "Àlice")].into_iter().enumerate()
    {
        rig.client.v(&format!("u {stored}"));
        rig.db.run(&format!("UPDATE u SET v = 10 + {round}"));
        rig.client.try_parts(&["MYCACHE.INVALIDATE", "u", named]).unwrap();
        assert_eq!(rig.client.v(&format!("u {stored}")), Some(10 + round as i64), "{named}");
    }
    assert_eq!(rig.client.number("MYCACHE.INVALIDATE u ALICE"), 1);
    assert_eq!(rig.client.v("u carol"), None);
    rig.db.run("INSERT INTO u VALUES ('Carol', 4)");
    rig.client.run("MYCACHE.INVALIDATE u Carol");
    assert_eq!(rig.client.v("u carol"), Some(4));
}

#[test]
fn one_bad_id_does_not_fail_its_batch() {
    let mut rig = Rig::manual(
        "CREATE TABLE l (id VARCHAR(9) CHARACTER SET latin1 PRIMARY KEY, v INT); INSERT INTO l VALUES ('a', 1), ('b', 2)",
    );
    rig.client.run("MYCACHE.STATUS l");
    // In one transaction, so that the misses gather into batches.
    for line in ["MULTI", "MYCACHE.MGET l a 😀 b", "EXEC"] {
        rig.client.run(line);
    }
    testbed::wait_until("the good ids are stored", || rig.client.entries() == 2);
    rig.client.refused("BADID", "MYCACHE.GET l 😀");
    assert!(rig.client.try_parts(&[&b"MYCACHE.GET"[..], b"l", b"\xff"]).unwrap_err().starts_with("BADID"));
}

#[test]
fn hostile_text_stays_text_in_sql_errors_and_the_log() {
    let mut rig = Rig::manual(NAMES);
    for hostile in ["%s%n%s", "a\0b", "a\r\n+OK", "一Ā", "' OR 1=1 -- ", "`; DROP TABLE t; --", "\\"] {
        assert_eq!(text(&rig.client.try_parts(&["MYCACHE.GET", "u", hostile]).unwrap()), "");
        assert!(rig.client.try_parts(&["MYCACHE.GET", "t", hostile]).unwrap_err().starts_with("BADID"));
        assert!(rig.client.try_parts(&["MYCACHE.GET", hostile, "1"]).unwrap_err().starts_with("NOTABLE"));
        assert!(
            rig.client
                .try_parts(&["MYCACHE.GET", "t", "1", "FIELDS", "1", hostile])
                .unwrap_err()
                .starts_with("NOCOLUMN")
        );
    }
    assert!(rig.client.refused("NOTABLE", "MYCACHE.GET 一%s 1").contains("'一%s'"));
    assert_eq!(rig.client.v("t 1"), Some(1));
}
