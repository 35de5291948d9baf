//! QUERY: its replies, its limits, and what the catalog refuses.

use redis::Value;
use testbed::{Rig, Setup, text, wait_until};

use crate::catalog::{try_catalog, use_catalog};
use crate::hooks::hooked;

pub fn catalog_of(sql: &str) -> String {
    format!("[query.q]\nsql = '''{sql} '''\n")
}

#[test]
fn a_result_is_rows_or_json_on_a_miss_and_on_hits_in_both_protocols() {
    let mut rig = Rig::new(
        "CREATE TABLE m (id INT PRIMARY KEY, d DECIMAL(20, 2), j JSON, b VARBINARY(4), f DOUBLE, at DATETIME, s TEXT); \
         INSERT INTO m VALUES (1, 12345678901234567.80, '[1]', x'00ff', 1.5, '2024-01-02', 'a\"\\n'), (2, NULL, NULL, NULL, NULL, NULL, '')",
    );
    use_catalog(&mut rig, &catalog_of("SELECT * FROM m WHERE id >= ? ORDER BY id LIMIT ?; -- why?"));
    let expected = rig.db.rows("SELECT * FROM m ORDER BY id");
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        for _ in 0..6 {
            assert_eq!(client.rows("q 1 5"), expected);
            assert_eq!(
                client.text("MYCACHE.QUERY q 1 1 json"),
                r#"[{"id":1,"d":"12345678901234567.80","j":[1],"b":"AP8=","f":1.5,"at":"2024-01-02 00:00:00","s":"a\"\n"}]"#
            );
            assert_eq!(
                (client.run("MYCACHE.QUERY q 3 5"), client.text("MYCACHE.QUERY q 3 5 JSON")),
                (Value::Array(vec![]), "[]".into())
            );
        }
    }
    assert_eq!(rig.client.stat("misses"), 3);
    assert!(rig.client.number("TTL mycache:@query:q:{1}:5") > 3000);
    rig.client.refused("NOQUERY", "MYCACHE.QUERY other");
    rig.client.refused("ERR", "MYCACHE.QUERY q 1");
    rig.client.refused("ERR", "MYCACHE.QUERY q 1 2 3");
    rig.client.refused("BADID", "MYCACHE.QUERY q 1 1;DO");
}

#[test]
fn parameters_stay_values() {
    let mut rig = Rig::new(
        "CREATE TABLE s (id BIGINT PRIMARY KEY, name VARCHAR(40)); \
         INSERT INTO s VALUES (9007199254740992, 'x'), (9007199254740993, \"' OR 1 -- \\\\\"), (0, 'JSON')",
    );
    let catalog = "[query.named]\nsql = \"SELECT id, '?' AS mark FROM s WHERE name LIKE ? OR name = ?\"\n\
        [query.one]\nsql = 'SELECT name FROM s WHERE name = ?'\n[query.id]\nsql = 'SELECT id FROM s WHERE id = ?'";
    use_catalog(&mut rig, catalog);
    let found = rig.client.try_parts(&["MYCACHE.QUERY", "named", "\\", "' OR 1 -- \\"]).unwrap();
    assert_eq!(text(&found), "id 9007199254740993 mark ?");
    assert_eq!(rig.client.text("MYCACHE.QUERY one JSON"), "name JSON");
    assert_eq!(rig.client.text("MYCACHE.QUERY id 9007199254740993"), "id 9007199254740993");
    rig.client.refused("BADID", "MYCACHE.QUERY id abc");
}

#[test]
fn what_is_not_one_stable_read_only_select_is_refused_with_its_line() {
    let mut rig = Rig::new(
        "CREATE FUNCTION f() RETURNS INT READS SQL DATA RETURN (SELECT MAX(v) FROM t); GRANT EXECUTE, SHOW VIEW ON app.* TO cache; \
         CREATE FUNCTION nvl(a INT, b INT) RETURNS INT NO SQL RETURN 1; CREATE VIEW clock AS SELECT CAST(NOW() AS CHAR) AS at; CREATE TABLE u (id INT PRIMARY KEY, secret INT); CREATE VIEW leak AS SELECT secret AS s FROM u",
    );
    for (sql, cause) in [
        ("DELETE FROM t", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT * FROM t FOR UPDATE", "locks"),
        ("SELECT v INTO @v FROM t", "is refused"),
        ("SELECT * FROM t INTO OUTFILE 'x'", "is refused"),
        ("SELECT 1 /*! , NOW() */", "comment"),
        ("SELECT GET_LOCK('a', 1)", "read-only"),
        ("SELECT * FROM t WHERE v < UNIX_TIMESTAMP()", "UNIX_TIMESTAMP()"),
        ("SELECT * FROM t ORDER BY rand()", "RAND()"),
        ("SELECT utc_date", "UTC_DATE"),
        ("SELECT @@port", "variable"),
        ("SELECT f()", "depends_on"),
        ("SELECT * FROM clock", "max_stale_ms"),
        ("SELECT * FROM information_schema.TABLES", "system schema"),
        ("SELECT * FROM t a JOIN t b ON a.id = b.v", "two columns are named"),
        ("SELECT * FROM missing", "missing"),
        ("SELECT * FROM u", "excludes"),
        ("SELECT id FROM u WHERE SECRET > 0", "excludes"),
        ("SELECT s FROM leak", "excludes"),
        ("SELECT SQL_NO_CACHE * FROM u", "excludes"),
        ("SELECT nvl(1, 2)", "depends_on"),
        (&format!("SELECT 1{}", "+1".repeat(100_000)), "tokens"),
    ] {
        let error =
            try_catalog(&mut rig, &format!("[table.u]\nexclude = ['secret']\n{}", catalog_of(sql))).unwrap_err();
        assert!(error.starts_with("ERR catalog line 3") && error.contains(cause), "{sql:.80}: {error}");
    }
    use_catalog(&mut rig, &catalog_of(&format!("SELECT v FROM t WHERE id = ?{}", " AND v".repeat(4000))));
    assert_eq!(rig.client.text("MYCACHE.QUERY q 1"), "v 1");
}

#[test]
fn depends_on_covers_a_stored_function_and_max_stale_ms_keeps_a_result() {
    let mut rig = Rig::new(
        "CREATE FUNCTION f() RETURNS INT READS SQL DATA RETURN (SELECT MAX(v) FROM t); GRANT EXECUTE ON app.* TO cache",
    );
    use_catalog(
        &mut rig,
        "[query.most]\nsql = 'SELECT f() AS v'\ndepends_on = ['t']\n[query.clock]\nsql = 'SELECT NOW() AS at'\ndepends_on = ['t']\n\
         [query.kept]\nsql = 'SELECT v, RAND() AS r FROM t'\nmax_stale_ms = 600000\n[query.brief]\nsql = 'SELECT v FROM t'\nmax_stale_ms = 50",
    );
    let (kept, _) = (rig.client.text("MYCACHE.QUERY kept"), rig.client.run("MYCACHE.QUERY brief"));
    assert_eq!(rig.client.text("MYCACHE.QUERY most"), "v 1");
    rig.write("UPDATE t SET v = 2");
    assert_eq!((rig.client.text("MYCACHE.QUERY most"), rig.client.text("MYCACHE.QUERY kept")), ("v 2".into(), kept));
    assert!(rig.client.text("MYCACHE.QUERY kept FRESH").starts_with("v 2"));
    wait_until("the time is up", || rig.client.text("MYCACHE.QUERY brief") == "v 2");
    rig.write("DROP FUNCTION f; CREATE FUNCTION f() RETURNS INT NO SQL RETURN 7");
    assert_eq!(rig.client.text("MYCACHE.QUERY most"), "v 7");
    assert_eq!(rig.client.status("clock")["mode"], "none");
}

#[test]
fn ddl_and_a_new_catalog_drop_results_and_other_queries_keep_theirs() {
    let mut rig = Rig::new("CREATE VIEW w AS SELECT v FROM t; GRANT SHOW VIEW ON app.* TO cache");
    let other = "[query.other]\nsql = 'SELECT 1 AS one'";
    use_catalog(&mut rig, &(catalog_of("SELECT * FROM w") + other));
    assert_eq!(
        (rig.client.text("MYCACHE.QUERY q"), rig.client.text("MYCACHE.QUERY other")),
        ("v 1".into(), "one 1".into())
    );
    rig.write("ALTER VIEW w AS SELECT v + 1 AS n FROM t");
    assert_eq!(rig.client.text("MYCACHE.QUERY q"), "n 2");
    rig.write("TRUNCATE t");
    assert_eq!(rig.client.text("MYCACHE.QUERY q"), "");
    rig.write("DROP VIEW w");
    rig.client.refused("NOQUERY", "MYCACHE.QUERY q");
    use_catalog(&mut rig, &format!("\n\n{}{other}", catalog_of("SELECT COUNT(*) AS n FROM t")));
    assert_eq!(rig.client.text("MYCACHE.QUERY q"), "n 0");
    rig.client.run("MYCACHE.QUERY other");
    assert_eq!(rig.client.status("other")["hits"], "1");
}

#[test]
fn without_the_binlog_results_live_the_bound_and_invalidate_or_a_hook_drops_them() {
    let mut rig = Rig::manual("");
    use_catalog(&mut rig, &catalog_of("SELECT SUM(v) AS v FROM t"));
    for (v, eviction) in [(2, "INVALIDATE t 9"), (3, "FLUSH t"), (4, "FLUSH q"), (5, "SYNC")] {
        rig.client.run("MYCACHE.QUERY q");
        assert!(rig.client.number("PTTL mycache:@query:q:{q}") <= 5000);
        rig.db.run(&format!("UPDATE t SET v = {v}"));
        rig.client.run(&format!("MYCACHE.{eviction}"));
        assert_eq!(rig.client.text("MYCACHE.QUERY q"), format!("v {v}"), "{eviction}");
    }
    let mut rig = hooked("", "t");
    use_catalog(&mut rig, &catalog_of("SELECT SUM(v) AS v FROM t"));
    rig.client.run("MYCACHE.QUERY q");
    rig.db.run("UPDATE t SET v = 2");
    assert_eq!(rig.client.text("MYCACHE.QUERY q"), "v 2");
}

#[test]
fn misses_coalesce_and_a_result_that_a_change_overtakes_is_not_stored() {
    let sql = "CREATE TABLE c (id INT PRIMARY KEY, t INT); INSERT INTO c VALUES (7, 1)";
    let mut rig = Setup { sql, config: "mycache.timeout-ms 20000", is_proxied: true, ..Setup::default() }.start();
    use_catalog(&mut rig, &catalog_of("SELECT v FROM c JOIN t ON t.id = c.t WHERE c.id = ?"));
    rig.proxy.hold_reply_to("SELECT v FROM c JOIN");
    let mut readers: Vec<_> = (0..20).map(|_| rig.redis.connect()).collect();
    readers.iter_mut().for_each(|reader| reader.send("MYCACHE.QUERY q 7"));
    rig.proxy.wait_for_held_reply();
    wait_until("all wait", || rig.client.stat("waiting_calls") == 20);
    assert_eq!(rig.client.status("q")["queries"], "1");
    rig.write("UPDATE t SET v = 2");
    rig.proxy.release();
    readers.iter_mut().for_each(|reader| _ = reader.receive().unwrap());
    assert_eq!(rig.client.text("MYCACHE.QUERY q 7"), "v 2");
}

#[test]
fn large_results_are_served_without_being_stored_or_refused() {
    let config = "mycache.max-row-bytes 1000\nmycache.max-result-bytes 100000";
    let mut rig = Setup { sql: &Rig::rows_up_to(20_000), config, ..Setup::default() }.start();
    use_catalog(&mut rig, &catalog_of("SELECT * FROM t WHERE id <= ?"));
    assert_eq!(rig.client.rows("q 500").len(), 500);
    assert!(!rig.client.exists("mycache:@query:q:{500}"));
    assert!(rig.client.refused("ERR", "MYCACHE.QUERY q 20000").contains("max-result-bytes"));
    assert_eq!(rig.client.rows("q 2").len(), 2);
}

#[test]
fn the_acl_covers_a_results_key() {
    let mut rig = Rig::new("");
    use_catalog(&mut rig, &(catalog_of("SELECT v FROM t WHERE id = ?") + "[query.other]\nsql = 'SELECT v FROM t'"));
    rig.client.run("MYCACHE.QUERY other");
    rig.client.run("ACL SETUSER app on >pw +mycache.query %R~mycache:@query:q:*");
    rig.client.run("AUTH app pw");
    assert_eq!(rig.client.text("MYCACHE.QUERY q 1"), "v 1");
    rig.client.refused("NOPERM", "MYCACHE.QUERY other");
}

#[test]
fn the_index_follows_what_redis_keeps_and_a_restart_leaves_no_result_stuck() {
    let mut rig = Rig::new(&Rig::rows_up_to(300));
    use_catalog(&mut rig, &catalog_of("SELECT v FROM t WHERE id = ?"));
    (1..=300).for_each(|id| _ = rig.client.run(&format!("MYCACHE.QUERY q {id}")));
    assert_eq!(rig.client.stat("indexed_results"), 300);
    (2..=300).for_each(|id| _ = rig.client.run(&format!("PEXPIRE mycache:@query:q:{{{id}}} 1")));
    wait_until("the index shrinks", || rig.client.stat("indexed_results") == 1);
    rig.client.run("CONFIG REWRITE");
    rig.client.run("MYCACHE.SYNC");
    rig.client.run("SAVE");
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    rig.client.run("MYCACHE.QUERY q 1");
    rig.write("UPDATE t SET v = 9");
    assert_eq!(rig.client.text("MYCACHE.QUERY q 1"), "v 9");
}

#[test]
fn a_renamed_excluded_column_is_not_served() {
    let mut rig = Rig::new("ALTER TABLE t ADD secret INT DEFAULT 7");
    let path = rig.redis.path("unchecked.toml");
    std::fs::write(&path, catalog_of("SELECT * FROM t") + "[table.t]\nexclude = ['secret']").unwrap();
    rig.client.run(&format!("CONFIG SET mycache.catalog {}", path.display()));
    rig.write("ALTER TABLE t RENAME COLUMN secret TO hidden");
    assert!(rig.client.refused("NOQUERY", "MYCACHE.QUERY q").contains("'secret'"));
}

#[test]
fn mysqls_own_syntax_works_in_queries_and_views() {
    let mut rig = Rig::new("GRANT SHOW VIEW ON app.* TO cache; ALTER TABLE t ADD j JSON; UPDATE t SET j = '[1]'");
    for sql in [
        "SELECT CAST(v AS CHAR) AS a, v % 2 AS b, v MOD (2) AS c, MOD(v, 2) AS d, !v AS e, v != 1 AS f FROM t",
        "SELECT CAST(v AS CHAR(3) CHARACTER SET latin1) AS a, CHAR(65 USING utf8mb4) AS b, CONVERT(v USING latin1) AS c FROM t",
        "SELECT EXTRACT(YEAR_MONTH FROM '2024-01-02' + INTERVAL '1:2' HOUR_MINUTE) AS a, v FROM t WHERE 'a' SOUNDS LIKE 'a'",
        "SELECT v FROM t WHERE id NOT IN (SELECT 9) AND NOT EXISTS (SELECT * FROM t WHERE id = 9)",
    ] {
        rig.write(&format!("CREATE OR REPLACE VIEW w AS {sql}"));
        use_catalog(&mut rig, &(catalog_of(sql) + "[query.w]\nsql = 'SELECT * FROM w'"));
        for _ in 0..2 {
            assert_eq!([rig.client.rows("q"), rig.client.rows("w")], [rig.db.rows(sql), rig.db.rows(sql)]);
            rig.write("UPDATE t SET v = v + 1");
        }
    }
    use_catalog(
        &mut rig,
        &catalog_of("SELECT j, NTILE(2) OVER (ORDER BY id) AS n, CONCAT(?) FROM (SELECT * FROM t) x LIMIT ?, ?"),
    );
    assert!(rig.client.text("MYCACHE.QUERY q a 0 1 JSON").replace(' ', "").eq(r#"[{"j":[1],"n":1,"CONCAT(?)":"a"}]"#));
}
