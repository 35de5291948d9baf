//! What SQL refuses, and what it keeps from a client.

use testbed::{Client, Rig, Setup, wait_until};

use crate::catalog::use_catalog;
use crate::sql::{is_right_and_hits, sql_rows, try_sql, with_sql};

const ACCOUNTS: &str = "CREATE TABLE users (id INT PRIMARY KEY, name TEXT, pin INT); INSERT INTO users VALUES (1, 'a', 7); \
    CREATE TABLE pins (pin INT); CREATE TABLE secrets (id INT); CREATE TABLE other.t (id INT); \
    CREATE VIEW names AS SELECT name FROM users; CREATE VIEW with_pins AS SELECT pin AS p FROM users; \
    CREATE VIEW of_secrets AS SELECT id FROM secrets; GRANT SHOW VIEW ON app.* TO cache; GRANT SELECT ON other.* TO cache";

#[track_caller]
fn assert_refused(client: &mut Client, code: &str, cause: &str, statements: &[&str]) {
    for statement in statements {
        let error = try_sql(client, &[statement]).expect_err(statement);
        assert!(error.starts_with(code) && error.contains(cause), "{statement:.100}: {error}");
    }
}

#[test]
fn only_one_select_that_reads_tables_alone_is_run() {
    let mut rig = with_sql(
        "GRANT ALL ON app.* TO cache; SET GLOBAL log_bin_trust_function_creators = 1; \
         CREATE FUNCTION bump() RETURNS INT BEGIN UPDATE t SET v = v + 1; RETURN 1; END; \
         SET GLOBAL log_bin_trust_function_creators = 0; \
         CREATE TABLE times (tm TIME); CREATE VIEW bumping AS SELECT bump() AS b; CREATE VIEW recent AS SELECT id FROM t WHERE NOW() > 0",
    );
    let mut refuses = |cause, statements: &[&str]| assert_refused(&mut rig.client, "NOQUERY", cause, statements);
    refuses("one SELECT", &["", "UPDATE t SET v = 9", "SELECT 1; UPDATE t SET v = 9", "DO bump()", "SHOW TABLES"]);
    refuses("", &["WITH a AS (SELECT 1) UPDATE t SET v = 9", "SELECT FROM", "SELECT nothing FROM t"]);
    refuses(
        "locks",
        &["SELECT v FROM t FOR UPDATE", "SELECT v FROM t LOCK IN SHARE MODE", "SELECT 1 INTO OUTFILE 'x'"],
    );
    refuses("may read any table", &["SELECT bump()", "SELECT app.bump()", "SELECT * FROM bumping"]);
    refuses("not read-only", &["SELECT GET_LOCK('a', 1)", "SELECT LOAD_FILE('/etc/hostname')"]);
    refuses("variable", &["SELECT @a", "SELECT @@datadir", "SELECT @a := 1"]);
    refuses("can change", &["SELECT SLEEP(9)", "SELECT BENCHMARK(9, 1)", "SELECT CURRENT_DATE", "SELECT FOUND_ROWS()"]);
    refuses("can change", &["SELECT v FROM t ORDER BY RAND()", "SELECT * FROM recent", "SELECT `sleep`(9)"]);
    refuses("TIME column", &["SELECT CAST(tm AS DATETIME) FROM times", "SELECT 1 FROM times WHERE DATE(times.tm) > 0"]);
    refuses("system schema", &["SELECT * FROM mysql.user", "SELECT 1 FROM t, INFORMATION_SCHEMA.PROCESSLIST"]);
    refuses(
        "longer than",
        &[&format!("SELECT '{}'", "a".repeat(1 << 20)), &format!("SELECT 1{}", " OR a".repeat(6000))],
    );
    refuses("more than 10000 values", &[&format!("SELECT 1 FROM t WHERE id IN (1{})", ",1".repeat(10_000))]);
    refuses("nested", &[&format!("SELECT {}1{}", "(".repeat(99), ")".repeat(99))]);
    assert_eq!(rig.db.value("SELECT v FROM t").unwrap(), "1");
    assert_eq!((rig.client.stat("shapes"), rig.client.status("")["health"].as_str()), (0, "ok"));
}

#[test]
fn a_long_chain_of_operators_does_not_overflow_the_stack() {
    let mut rig = with_sql("");
    let chain = |link: &str, count: usize| format!("SELECT id FROM t WHERE v{}", link.repeat(count));
    let deep = [
        chain("+1", 4990),
        chain(" IS NULL", 4990),
        chain(" UNION SELECT 1", 3000),
        format!("SELECT {}1", "NOT ".repeat(9000)),
    ];
    assert_refused(&mut rig.client, "NOQUERY", "", &deep.each_ref().map(String::as_str));
    is_right_and_hits(&mut rig, &chain(" OR v", 4990));
    is_right_and_hits(&mut rig, &format!("SELECT id FROM t WHERE (v{}) = 1", " OR v".repeat(4900)));
    use_catalog(&mut rig, &format!("[query.q]\nsql = '{}'", chain("+1", 500)));
    assert_eq!(rig.client.text("PING"), "PONG");
}

#[test]
fn a_table_that_is_not_served_is_refused_wherever_it_stands() {
    let config = "mycache.sql yes\nmycache.tables \"t users names of_secrets\"";
    let mut rig = Setup { sql: ACCOUNTS, config, ..Setup::default() }.start();
    let statements = [
        "SELECT * FROM secrets",
        "SELECT * FROM other.t",
        "SELECT * FROM missing",
        "SELECT * FROM of_secrets",
        "SELECT 1--'1' AS a, id FROM secrets",
        "SELECT 1--~1 AS a, id FROM secrets",
        "SELECT v FROM t ORDER BY (SELECT MAX(id) FROM secrets)",
        "SELECT (WITH secrets AS (SELECT 1) SELECT 1) FROM secrets",
    ];
    assert_refused(&mut rig.client, "NOQUERY", "mycache.tables", &statements);
    is_right_and_hits(&mut rig, "WITH own AS (SELECT * FROM names) SELECT * FROM own");
}

#[test]
fn an_excluded_column_is_refused_in_any_clause() {
    let mut rig = with_sql(ACCOUNTS);
    is_right_and_hits(&mut rig, "SELECT * FROM users");
    use_catalog(&mut rig, "[table.users]\nexclude = ['pin']");
    let statements = [
        "SELECT * FROM users",
        "SELECT u.* FROM t, users u",
        "SELECT id FROM users WHERE `PIN` = 7",
        "SELECT id FROM users WHERE pİn = 7",
        "SELECT id FROM users u ORDER BY app.u.pin",
        "SELECT COUNT(*) FROM users GROUP BY pin",
        "SELECT id FROM users NATURAL JOIN pins",
        "SELECT id FROM users JOIN pins USING (pin)",
        "SELECT id FROM users WHERE EXISTS (SELECT 1 FROM t WHERE v < pin)",
        "SELECT p FROM with_pins",
        "SELECT 1--'1' AS a, pin FROM users",
        "SELECT `SQL_NO_CACHE`.* FROM users SQL_NO_CACHE",
        "SELECT i.* FROM users İ",
        "SELECT EXISTS (SELECT * FROM users HAVING 1 INTERSECT SELECT 1, 'a', 7) AS e",
    ];
    assert_refused(&mut rig.client, "NOQUERY", "excludes", &statements);
    is_right_and_hits(&mut rig, "SELECT id, name, 'pin' FROM users");
    is_right_and_hits(&mut rig, "SELECT p.pin FROM pins p, users u WHERE EXISTS (SELECT * FROM users WHERE id = u.id)");
    // The parser has keywords that are only names to MySQL.
    for alias in sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS.iter().map(|keyword| format!("{keyword:?}")) {
        for rest in ["", " JOIN t", ", t"] {
            let statement = format!("SELECT `{alias}`.pin FROM users {alias}{rest}");
            assert_refused(&mut rig.client, "NOQUERY", "", &[&statement]);
        }
    }
}

#[test]
fn the_acl_must_allow_every_row_of_each_table_on_hits_too() {
    let mut rig = with_sql(ACCOUNTS);
    let statements = ["SELECT u.name FROM users u JOIN t USING (id)", "SELECT * FROM names, t"];
    statements.iter().for_each(|statement| _ = is_right_and_hits(&mut rig, statement));
    let as_user = |rig: &mut Rig, patterns: &str| {
        rig.client.run(&format!("ACL SETUSER web reset on >pw +mycache.sql %R~mycache:t:* {patterns}"));
        let mut client = rig.redis.connect();
        client.run("AUTH web pw");
        client
    };
    for patterns in [
        "~mycache:@sql:* ~mycache:names:*",
        "%W~mycache:*",
        "~mycache:users:{1} ~mycache:users:{1*",
        "~mycache:users:{ ~mycache:users:[{* ~mycache:users:{[^2]*",
        "(+get ~*)",
    ] {
        assert_refused(&mut as_user(&mut rig, patterns), "NOPERM", "mycache:users:*", &statements[..1]);
    }
    assert_refused(&mut as_user(&mut rig, "~mycache:users:*"), "NOPERM", "mycache:names:*", &statements[1..]);
    assert_refused(&mut as_user(&mut rig, "~mycache:names:*"), "NOPERM", "mycache:users:*", &statements[1..]);
    for patterns in ["%R~mycache:users:* %R~mycache:names:*", "%R~mycache:[nu]*"] {
        let mut client = as_user(&mut rig, patterns);
        statements.iter().for_each(|statement| assert_eq!(sql_rows(&mut client, &[statement]).len(), 1));
    }
}

#[test]
fn quotes_are_read_as_the_servers_mode_reads_them() {
    let config = "mycache.sql yes\nmycache.max-stale-ms 400";
    let mut rig =
        Setup { config, mysqld: Some(&["--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES"]), ..Setup::default() }.start();
    let statement = r#"SELECT "v" AS a, 'b\' AS c, ' AS d -- ' FROM t WHERE "id" = 1"#;
    is_right_and_hits(&mut rig, statement);
    rig.db.run("SET GLOBAL sql_mode = ''; SET sql_mode = ''");
    wait_until("the new mode counts", || {
        try_sql(&mut rig.client, &[statement]).is_ok_and(|rows| testbed::text(&rows).starts_with("a v "))
    });
    is_right_and_hits(&mut rig, statement);
}
