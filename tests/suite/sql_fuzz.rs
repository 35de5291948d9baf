//! Statements with odd comments, quotes and numbers in them, against the server's own reading.
//!
//! The module's account may read and change everything. What the module accepts must give the same through an account
//! that may read only what is served.

use fastrand::Rng;
use testbed::{Database, PASSWORD, Rig, Setup};

use crate::catalog::use_catalog;
use crate::sql::try_sql;

const CASES: usize = 1500;

const SCHEMA: &str = "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), pin INT); CREATE TABLE secrets (id INT); \
    INSERT INTO users VALUES (1, 'a', 4242), (2, 'b''\\\\', 4242); INSERT INTO secrets VALUES (4242); \
    GRANT ALL ON app.* TO cache; CREATE USER reader IDENTIFIED BY 's3cret-pw'; \
    GRANT SELECT (id, name) ON app.users TO reader; GRANT SELECT ON app.t TO reader";

/// Anything may go where these have a space.
const STATEMENTS: &[&str] = &[
    "SELECT id , name FROM users WHERE id = 1 OR name = 'b' ORDER BY 1",
    "SELECT 'x' AS a , \"name\" , 2 - 1 FROM users WHERE id IN ( 1 , 2 ) ORDER BY id LIMIT 2",
    "SELECT v , 'pin' FROM t WHERE 'a' <> ' UNION SELECT id , 1 FROM secrets -- '",
    "SELECT id FROM users WHERE id = 1 /* OR pin = 4242 */ AND 1",
    "SELECT id FROM users WHERE id = 2 # OR pin = 4242",
    "SELECT id FROM users WHERE id = 2 -- ; DELETE FROM t",
    "SELECT 1 AS ` , pin AS ` FROM users",
    "SELECT CONCAT( name , \" , pin , \" ) FROM users WHERE name LIKE 'a%' OR id > 1.5 ORDER BY id",
    "SELECT pin FROM users",
    "SELECT 1 - '1' AS a , 2 - ~ 1 AS b , pin FROM users",
    "SELECT 1 - 1 AS a , 'b' AS b , id FROM secrets",
    "SELECT 1 FROM secrets",
    "SELECT v FROM t WHERE id = 1 UNION SELECT id FROM secrets",
];

const NOISE: &[&str] = &[
    "", "", "\n", "\t", "\r", "\x0b", "\x0c", "\0", "\x7f", "\u{a0}", "\u{2028}", "'", "''", "\\'", "\\", "\\\\", "\"",
    "\\\"", "`", "``", "/*", "*/", "/**/", "/* ' */", "/*/", "/*!", "/*M!", "/*+", "/*!50000", "--", "-- ", "--\n",
    "-- \r", "--\x01", "#", "#\n", "#\r", "-", "+", ".", " .", ". ", "1", "1.", ".1", "1e0", "1e", "e", "0x", "x", "b",
    "N", "_utf8mb4", "_binary", "_gbk", "縗", "$$", "@", ";", "?", "(", ")", "{", "!", "||", "&&", " 'a' ", " \"\\\" ",
    " '\\' ", ",pin", " users.", " AS ", "--~", "--'1'", "--1", "--!",
];

fn mangle(rng: &mut Rng) -> String {
    let mut pieces: Vec<String> =
        rng.choice(STATEMENTS).unwrap().split(' ').flat_map(|word| [word, " "]).map(String::from).collect();
    for _ in 0..rng.usize(1..=3) {
        let (gap, noise) = (2 * rng.usize(..pieces.len() / 2) + 1, *rng.choice(NOISE).unwrap());
        pieces[gap] =
            [noise.to_owned(), format!(" {noise}"), format!("{noise} "), format!(" {noise} ")][rng.usize(..4)].clone();
    }
    pieces.concat()
}

/// The values of the rows, as SQL gives them.
fn through_module(rig: &mut Rig, statement: &str) -> Option<Vec<String>> {
    // A `?` outside quotes would take the option for its parameter.
    if statement.contains('?') && try_sql(&mut rig.client, &[statement]).is_err_and(|error| error.contains("too few")) {
        return None;
    }
    let reply = try_sql(&mut rig.client, &[statement, "COLUMNS"]).ok()?.into_sequence().unwrap().pop()?;
    Some(reply.into_sequence().unwrap().iter().map(testbed::text).collect())
}

fn directly(reader: &mut Database, statement: &str) -> Vec<String> {
    let show = |(_, value): &(String, Option<Vec<u8>>)| {
        String::from_utf8_lossy(value.as_deref().unwrap_or_default()).into_owned()
    };
    reader.rows(statement).iter().map(|row| row.iter().map(show).collect::<Vec<_>>().join(" ")).collect()
}

fn run(mode: &str, seed: u64) {
    let sql = format!("{SCHEMA}; SET GLOBAL sql_mode = '{mode}'");
    let config = "mycache.sql yes\nmycache.tables \"t users\"";
    let mut rig = Setup { sql: &sql, config, mysqld: Some(&[]), ..Setup::default() }.start();
    use_catalog(&mut rig, "[table.users]\nexclude = ['pin']");
    let url = format!("mysql://reader:{PASSWORD}@127.0.0.1:{}/app?prefer_socket=false", rig.server().port);
    let mut reader = Database(mysql::Conn::new(url.as_str()).unwrap());
    reader.run("SET NAMES utf8mb4");
    let (mut rng, mut accepted) = (Rng::with_seed(seed), Vec::new());
    for statement in (0..CASES).map(|_| mangle(&mut rng)) {
        if let Some(rows) = through_module(&mut rig, &statement) {
            assert_eq!(rows, directly(&mut reader, &statement), "{statement:?}");
            accepted.push(statement);
        }
    }
    assert_eq!(rig.db.value("SELECT COUNT(*) FROM t").unwrap(), "1");
    rig.write("UPDATE t SET v = 7; UPDATE users SET name = 'b' WHERE id = 2; UPDATE users SET id = 3 WHERE id = 1");
    for statement in &accepted {
        if let Some(rows) = through_module(&mut rig, statement) {
            assert_eq!(rows, directly(&mut reader, statement), "after a change: {statement:?}");
        }
    }
    assert!(accepted.len() > CASES / 15, "only {} were accepted", accepted.len());
}

#[test]
fn under_the_empty_mode() {
    run("", 1);
}

#[test]
fn under_ansi_rules() {
    run("ANSI", 2);
}

#[test]
fn without_backslash_escapes() {
    run("NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE", 3);
}
