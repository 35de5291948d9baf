//! SQL: its results, its shapes, and what a change evicts.

use std::collections::HashMap;

use redis::Value;
use testbed::{Client, Rig, Row, Setup, text, wait_until};

use crate::hosts::replica_of;

type Values = Vec<Option<Vec<u8>>>;

const BLOG: &str = "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), code VARCHAR(9), uid BINARY(2), KEY (name)); \
    CREATE TABLE posts (id INT PRIMARY KEY, user_id INT, status VARCHAR(9), title TEXT, KEY (user_id)); \
    INSERT INTO users VALUES (1, 'Ada', '1', x'0001'), (2, 'Zoë', '2x', x'0002'), (3, 'it''s \\\\', '3', x'0003'); \
    INSERT INTO posts VALUES (1, 1, 'live', 'a'), (2, 1, 'draft', 'b'), (3, 2, 'live', 'c')";

pub fn with_sql(sql: &str) -> Rig {
    Setup { sql, config: "mycache.sql yes", ..Setup::default() }.start()
}

/// `words` are the statement, its parameters and any options.
pub fn try_sql(client: &mut Client, words: &[&str]) -> Result<Value, String> {
    client.try_parts(&[&["MYCACHE.SQL"], words].concat())
}

#[track_caller]
pub fn sql_rows(client: &mut Client, words: &[&str]) -> Vec<Row> {
    let reply = try_sql(client, words).unwrap_or_else(|error| panic!("{words:?}: {error}"));
    reply.into_sequence().unwrap().into_iter().filter_map(Client::to_row).collect()
}

/// Checks the statement against MySQL, and returns whether it was a hit.
#[track_caller]
pub fn is_right_and_hits(rig: &mut Rig, statement: &str) -> bool {
    let misses = rig.client.stat("misses");
    assert_eq!(sql_rows(&mut rig.client, &[statement]), rig.db.rows(statement), "{statement}");
    rig.client.stat("misses") == misses
}

fn busiest(client: &mut Client) -> Vec<HashMap<String, String>> {
    let mut status = client.run("MYCACHE.STATUS").into_map_iter().unwrap();
    let (_, shapes) = status.find(|(name, _)| text(name) == "busiest_shapes").unwrap();
    let fields =
        |shape: Value| shape.into_map_iter().unwrap().map(|(name, value)| (text(&name), text(&value))).collect();
    shapes.into_sequence().unwrap().into_iter().map(fields).collect()
}

#[test]
fn it_is_off_until_the_setting_turns_it_on() {
    let mut rig = Rig::new("");
    let read = |rig: &mut Rig| try_sql(&mut rig.client, &["SELECT v FROM t"]).map(|rows| text(&rows));
    assert!(read(&mut rig).unwrap_err().starts_with("NOQUERY MYCACHE.SQL is off"));
    rig.client.run("CONFIG SET mycache.sql yes");
    assert_eq!(read(&mut rig).unwrap(), "v 1");
    rig.client.run("CONFIG SET mycache.sql no");
    assert!(read(&mut rig).is_err());
    wait_until("its results are gone", || rig.client.stat("shapes") == 0 && rig.client.entries() == 0);
}

#[test]
fn results_and_column_names_are_those_of_a_new_connection() {
    let mut rig = with_sql(BLOG);
    for statement in [
        "SELECT 1",
        "select COUNT(*), id+1, CONCAT(name, '!', \"?\", 'a\\tb'), 2.50 AS n, 'x', -3 FROM users GROUP BY id ORDER BY 2",
        "SELECT id FROM users WHERE name IN ('zoe', 'it\\'s \\\\', \"ADA\") ORDER BY id DESC LIMIT 1, 5;",
        "SELECT id FROM users WHERE code = 2 OR id = '1abc' OR uid = x'0003' ORDER BY id",
        "SELECT id, 7 / 2 AS q, '7' / 2 AS r FROM users WHERE name LIKE 'A\\_a' OR id--1 = 3 # why",
        "(SELECT id FROM users WHERE id<2) UNION ALL (SELECT id FROM posts WHERE id BETWEEN 2 AND 3 ORDER BY id LIMIT 1)",
        "WITH own AS (SELECT user_id, COUNT(*) AS n FROM posts GROUP BY 1) SELECT * FROM own WHERE n > 1",
        "SELECT LEFT(title, 1) AS a, COUNT(*) AS n FROM posts GROUP BY LEFT(title, 1) ORDER BY LEFT(title, 1)",
        "SELECT (1) AS a FROM posts WHERE CAST(id AS DECIMAL(4, 2)) = 1.0 LIMIT 1",
        "SELECT DATE_ADD('2024-01-02', INTERVAL 3 DAY) AS d, id FROM posts WHERE (id, user_id) IN ((1, 1), (3, 2))",
    ] {
        assert_eq!([(); 2].map(|()| is_right_and_hits(&mut rig, statement)), [false, true], "{statement}");
    }
}

#[test]
fn parameters_are_strings_and_their_count_tells_them_from_options() {
    let mut rig = with_sql(BLOG);
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        let mut read = |words: &[&str]| try_sql(&mut client, words).map(|reply| text(&reply));
        let by_name = "SELECT id FROM users WHERE name IN (?, 'nobody', ?) ORDER BY id LIMIT ?";
        assert_eq!(read(&[by_name, "it's \\", "ada", "5"]).unwrap(), "id 1 id 3");
        assert_eq!(read(&[by_name, "JSON", "Zoë", "5", "JSON", "fresh"]).unwrap(), r#"[{"id":2}]"#);
        assert_eq!(read(&[by_name, "' OR 1 -- ", "\\' OR 1 -- ", "5"]).unwrap(), "");
        assert!(read(&[by_name, "a", "b", "1; DO 0"]).unwrap_err().starts_with("MYSQLERR 1064"));
        assert!(read(&[by_name, "a"]).unwrap_err().contains("takes 3 parameter(s)"));
        assert!(read(&[by_name, "a", "b", "1", "2"]).unwrap_err().contains("unexpected '2'"));
    }
    assert_eq!(rig.client.stat("shapes"), 1);
}

#[test]
fn literals_and_list_lengths_share_a_shape_whose_results_are_evicted_one_by_one() {
    let mut rig = with_sql(BLOG);
    let of = |ids: &str| {
        format!(
            "SELECT u.name, p.title FROM users u JOIN posts p ON p.user_id = u.id \
             WHERE p.status = 'live' AND u.id IN ({ids}) ORDER BY p.id"
        )
    };
    let statements = ["1", "2", "1, 2", "'3',4,5"].map(of);
    let hits = |rig: &mut Rig| statements.each_ref().map(|statement| is_right_and_hits(rig, statement));
    assert_eq!(hits(&mut rig), [false; 4]);
    for (change, expected) in [
        ("UPDATE posts SET title = 'x' WHERE id = 2", [true; 4]),
        ("UPDATE users SET code = 'x'", [true; 4]),
        ("UPDATE posts SET title = 'x' WHERE id = 3", [true, false, false, true]),
        ("UPDATE posts SET status = 'LIVE' WHERE id = 2", [false, true, false, true]),
        ("INSERT INTO users (id) VALUES (5); INSERT INTO posts VALUES (9, 5, 'live', '')", [true, true, true, false]),
    ] {
        rig.write(change);
        assert_eq!(hits(&mut rig), expected, "{change}");
    }
    let [shape] = &busiest(&mut rig.client)[..] else { panic!("there is one shape") };
    assert!(shape["sql"].ends_with("p.status = ? AND u.id IN (?) ORDER BY p.id"), "{shape:?}");
    assert!(shape["invalidation"].contains("posts precise") && shape["hit_rate"] == "0.6250", "{shape:?}");
}

#[test]
fn a_literal_that_mysql_converts_the_column_for_still_sees_changes() {
    let mut rig = with_sql(BLOG);
    let statements = [
        "SELECT id FROM users WHERE code = 7",
        "SELECT id FROM users WHERE (code, id) IN (('7', 2), (8, 3))",
        "SELECT id FROM users WHERE id = 0x09",
        "SELECT 0--'1' AS a, code FROM users WHERE id = 2",
        "SELECT id FROM users WHERE uid = x'0009'",
        "SELECT id FROM users WHERE id = '9abc'",
    ];
    for change in
        ["DO 0", "UPDATE users SET code = '07.0' WHERE id = 2", "INSERT INTO users VALUES (9, '', '', x'0009')"]
    {
        rig.write(change);
        statements.iter().for_each(|statement| _ = is_right_and_hits(&mut rig, statement));
    }
}

#[test]
fn columns_gives_names_and_types_and_then_rows_so_names_may_repeat() {
    let mut rig = with_sql(
        "CREATE TABLE m (id BIGINT, d DECIMAL(4, 2), j JSON, b VARBINARY(2), at DATETIME, e ENUM('a')); \
        INSERT INTO m VALUES (1, 1.5, '[1]', x'00ff', '2024-01-02', NULL)",
    );
    let statement = "SELECT t.id, m.* FROM t, m";
    let columns = r#"[["id","int"],["id","bigint"],["d","decimal"],["j","json"],["b","varbinary"],["at","datetime"],["e","enum"]]"#;
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        for _ in 0..5 {
            let json = text(&try_sql(&mut client, &[statement, "COLUMNS", "JSON"]).unwrap());
            assert_eq!(json, format!(r#"[{columns},[[1,1,"1.50",[1],"AP8=","2024-01-02 00:00:00",null]]]"#));
            let reply = try_sql(&mut client, &[statement, "COLUMNS"]).unwrap();
            let (heading, rows): (Vec<(String, String)>, Vec<Values>) = redis::from_redis_value(reply).unwrap();
            assert_eq!(serde_json::to_string(&heading).unwrap(), columns);
            assert_eq!(rows, [rig.db.row(statement).unwrap().into_iter().map(|(_, value)| value).collect::<Vec<_>>()]);
            for words in [&[statement][..], &[statement, "JSON"]] {
                assert!(try_sql(&mut client, words).unwrap_err().contains("use COLUMNS"));
            }
        }
    }
    crate::catalog::use_catalog(&mut rig, "[query.q]\nsql = 'SELECT v FROM t WHERE id = ?'");
    assert_eq!(rig.client.text("MYCACHE.QUERY q 2 COLUMNS JSON"), r#"[[["v","int"]],[]]"#);
}

#[test]
fn status_shows_no_value() {
    let mut rig = with_sql(BLOG);
    is_right_and_hits(
        &mut rig,
        "SELECT 'secret' FROM users WHERE name = _utf8mb4'secret' AND code = 'secret' AND id < 4242e0",
    );
    let status = rig.client.text("MYCACHE.STATUS") + &rig.client.text("INFO mycache");
    assert!(
        status.contains("SELECT ? FROM users") && !status.contains("secret") && !status.contains("4242"),
        "{status}"
    );
}

#[test]
fn ddl_invalidate_and_flush_reach_its_results() {
    let mut rig = with_sql("");
    let statement = "SELECT * FROM t WHERE id = 1";
    is_right_and_hits(&mut rig, statement);
    rig.write("ALTER TABLE t ADD w INT DEFAULT 5");
    assert!(!is_right_and_hits(&mut rig, statement));
    for command in ["MYCACHE.INVALIDATE t 1", "MYCACHE.FLUSH t", "MYCACHE.FLUSH *"] {
        rig.db.run("SET sql_log_bin = 0; UPDATE t SET v = v + 1; SET sql_log_bin = 1");
        rig.client.run(command);
        assert_eq!([(); 2].map(|()| is_right_and_hits(&mut rig, statement)), [false, true], "{command}");
    }
    assert!(try_sql(&mut rig.client, &["SELECT * FROM late"]).unwrap_err().starts_with("NOQUERY"));
    rig.db.run("CREATE TABLE late (id INT)");
    is_right_and_hits(&mut rig, "SELECT * FROM late");
}

#[test]
fn a_flood_of_new_shapes_pushes_out_only_the_least_used() {
    let mut rig = with_sql("");
    rig.client.run("CONFIG SET mycache.max-shapes 20");
    let busy = "SELECT v FROM t WHERE id = 1";
    is_right_and_hits(&mut rig, busy);
    for number in 0..100 {
        is_right_and_hits(&mut rig, &format!("SELECT v AS v{number} FROM t"));
        assert!(is_right_and_hits(&mut rig, busy) && rig.client.stat("shapes") <= 20);
    }
    wait_until("the forgotten results are swept", || rig.client.entries() <= 20);
}

#[test]
fn a_shape_that_is_never_hit_stops_being_stored_until_it_is() {
    let mut rig = with_sql("");
    let read = |rig: &mut Rig, id: u32| sql_rows(&mut rig.client, &["SELECT v FROM t WHERE id = ?", &id.to_string()]);
    (0..4000).for_each(|id| _ = read(&mut rig, id));
    assert!(rig.client.entries() < 2100);
    assert_eq!(busiest(&mut rig.client)[0]["stores"], "a sample");
    (0..100).for_each(|_| _ = read(&mut rig, 5000));
    assert!(!is_right_and_hits(&mut rig, "SELECT v FROM t WHERE id = 5001"));
    assert!(is_right_and_hits(&mut rig, "SELECT v FROM t WHERE id = 5001"));
}

#[test]
fn a_replica_serves_its_primarys_results() {
    let mut rig = with_sql("");
    let replica = replica_of(&mut rig, "mycache.sql yes");
    let (mut reader, statement) = (replica.connect(), "SELECT v FROM t WHERE id IN (1, 2)");
    for change in ["DO 0", "UPDATE t SET v = 5"] {
        rig.db.run(change);
        reader.run("MYCACHE.SYNC");
        wait_until("the replica hits", || {
            let hits = reader.stat("hits");
            is_right_and_hits(&mut rig, statement);
            assert_eq!(sql_rows(&mut reader, &[statement]), rig.db.rows(statement));
            reader.stat("hits") > hits
        });
    }
}

#[test]
fn rows_and_statements_that_take_turns_on_a_connection_each_get_their_mode() {
    let sql = "CREATE TABLE c (id INT PRIMARY KEY, name CHAR(4)); INSERT INTO c VALUES (1, 'a'); \
        SET GLOBAL sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'";
    let config = "mycache.sql yes\nmycache.pool-size 1";
    let mut rig = Setup { sql, config, mysqld: Some(&[]), ..Setup::default() }.start();
    let too_many_rows = "SELECT (SELECT id FROM c UNION ALL SELECT id FROM c) AS id FROM c";
    for _ in 0..3 {
        for _ in 0..2 {
            assert_eq!(text(&try_sql(&mut rig.client, &["SELECT name FROM c", "FRESH"]).unwrap()), "name a   ");
        }
        assert_eq!(rig.client.text("MYCACHE.GET c 1 FRESH"), "id 1 name a");
        assert!(try_sql(&mut rig.client, &[too_many_rows]).unwrap_err().contains("1242"));
        assert_eq!(rig.client.text("MYCACHE.FIND c id 1 FRESH"), "id 1 name a");
    }
}
