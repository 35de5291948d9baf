//! Writes that are answered once MySQL has committed, and what all writes have in common.

use redis::Value;
use testbed::{Rig, Setup, text, wait_until};

use crate::catalog::{try_catalog, use_catalog};

pub const GRANT: &str = "GRANT INSERT, UPDATE, DELETE, CREATE ON app.* TO cache";

/// Lets `t` and `tables` take writes in this mode.
pub fn writable(mode: &str, setup: Setup, tables: &[&str], more: &str) -> Rig {
    let (sql, config) = (format!("{GRANT}; DO 0; {}", setup.sql), format!("appendonly yes\n{}", setup.config));
    let mut rig = Setup { sql: sql.trim_end_matches([';', ' ']), config: &config, ..setup }.start();
    let sections = ["t"].iter().chain(tables).map(|table| format!("[table.{table}]\nwrite = '{mode}'\n"));
    use_catalog(&mut rig, &(sections.collect::<String>() + more));
    rig
}

fn in_both_modes(sql: &str, tables: &[&str], test: impl Fn(&mut Rig)) {
    for mode in ["through", "behind"] {
        println!("write = {mode}");
        test(&mut writable(mode, Setup { sql, ..Setup::default() }, tables, ""));
    }
}

#[test]
fn each_write_has_its_reply_and_shows_at_once() {
    let sql = "CREATE TABLE m (id INT AUTO_INCREMENT PRIMARY KEY, v INT DEFAULT 7, s VARCHAR(5) NOT NULL DEFAULT 'it''s', \
        d DECIMAL(40, 2), f DOUBLE, b VARBINARY(4), at DATETIME DEFAULT CURRENT_TIMESTAMP); \
        CREATE TABLE pair (a VARCHAR(9), b DATE, v INT, PRIMARY KEY (a, b))";
    in_both_modes(sql, &["m", "pair"], |rig| {
        for (line, reply) in [
            ("GET m 1", ""),
            ("INSERT m", "1"),
            ("INSERT m FIELDS 2 ID 05 s ';-- NULLS 1 v", "5"),
            ("GET m 5 FIELDS 2 v s", "v  s ';--"),
            ("UPDATE m 1 FIELDS 1 v 7", "1"),
            ("UPDATE m 2 FIELDS 1 v 1", "0"),
            ("UPDATE m 2 upsert FIELDS 1 v 1", "1"),
            ("GET m 2 FIELDS 2 v s", "v 1 s it's"),
            ("INCRBY m 5 v -3", "-3"),
            ("INCRBY m 1 d 12345678901234567890123456789012345678.10", "12345678901234567890123456789012345678.10"),
            ("INCRBY m 1 d 0.2", "12345678901234567890123456789012345678.30"),
            ("INCRBY m 1 f 1.5", "1.5"),
            ("INCRBY m 3 v 1", ""),
            ("INCRBY m 3 v 2 UPSERT", "2"),
            ("INCRBY m 3 v 2 UPSERT", "4"),
            ("DELETEROW m 2", "1"),
            ("DELETEROW m 2", "0"),
            ("GET m 2", ""),
            ("INSERT m FIELDS 1 id 2", "2"),
            ("INSERT pair FIELDS 3 a Ann b 2024-1-2 v 1", "Ann 2024-01-02"),
            ("INCRBY pair ANN 2024-01-02 v 1", "2"),
            ("GET pair ann 2024-01-02 FIELDS 1 v", "v 2"),
            ("GET pair Ann 2024-01-02 FIELDS 1 v", "v 2"),
        ] {
            assert_eq!(rig.client.text(&format!("MYCACHE.{line}")), reply, "{line}");
        }
        assert_eq!(rig.client.run("MYCACHE.INCRBY m 3 v 1"), Value::Int(5));
        rig.client.try_parts(&[&b"MYCACHE.UPDATE"[..], b"m", b"1", b"FIELDS", b"1", b"b", b"\0\xff'\\"]).unwrap();
        let shown: Vec<_> = (1..=5).map(|id| rig.client.row(&format!("m {id}"))).collect();
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!(
            shown,
            (1..=5).map(|id| rig.db.row(&format!("SELECT * FROM m WHERE id = {id}"))).collect::<Vec<_>>()
        );
        assert_eq!(rig.db.value("SELECT HEX(b) FROM m WHERE id = 1").unwrap(), "00FF275C");
        assert_eq!(rig.db.value("SELECT v FROM pair").unwrap(), "2");
    });
}

#[test]
fn what_mysql_would_refuse_or_cut_is_an_error_and_leaves_no_trace() {
    let sql = "CREATE TABLE m (id INT PRIMARY KEY, v TINYINT UNSIGNED NOT NULL, s VARCHAR(2) CHARSET latin1, e ENUM('a'), \
        j JSON, at DATE, ts TIMESTAMP NULL, d DOUBLE(7, 2), g INT AS (v + 1)); INSERT INTO m (id, v) VALUES (1, 250)";
    in_both_modes(sql, &["m"], |rig| {
        for (code, line) in [
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 s abc"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 s 一"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 s Ж"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 ts 1960-01-01"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 d abc"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 d 1000000"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 v 1x"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 e b"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 j {"),
            ("MYSQLERR", "UPDATE m 1 FIELDS 1 at 2023-02-30"),
            ("MYSQLERR", "UPDATE m 1 NULLS 1 v"),
            ("MYSQLERR", "INCRBY m 1 v 6"),
            ("MYSQLERR", "INCRBY m 1 v -251"),
            ("MYSQLERR", "INSERT m FIELDS 2 id 1 v 1"),
            ("MYSQLERR", "INSERT m FIELDS 1 id 2"),
            ("ERR", "INCRBY m 1 v 0.5"),
            ("ERR", "INCRBY m 1 s 1"),
            ("ERR", "UPDATE m 1 FIELDS 1 g 1"),
            ("ERR", "UPDATE m 1 FIELDS 1 id 2"),
            ("ERR", "UPDATE m 1 FIELDS 2 v 1 V 2"),
            ("ERR", "UPDATE m 1 FIELDS 2 v 1"),
            ("ERR", "UPDATE m 1"),
            ("NOCOLUMN", "UPDATE m 1 FIELDS 1 other 1"),
            ("BADID", "DELETEROW m 1x"),
        ] {
            rig.client.refused(code, &format!("MYCACHE.{line}"));
        }
        assert_eq!((rig.client.v("m 1"), rig.client.v("m 2"), rig.client.stat("queued_writes")), (Some(250), None, 0));
        rig.assert_current("m", 1);
    });
}

#[test]
fn writes_need_the_catalog_the_acl_and_a_client_that_can_wait() {
    in_both_modes("CREATE TABLE u LIKE t", &[], |rig| {
        assert!(rig.client.refused("ERR", "MYCACHE.INSERT u FIELDS 1 id 1").contains("catalog"));
        rig.client.run("MULTI");
        rig.client.run("MYCACHE.DELETEROW t 1");
        assert!(text(&rig.client.run("EXEC")).starts_with("WOULDBLOCK"));
        assert!(rig.client.try_parts(&["EVAL", "return redis.call('MYCACHE.DELETEROW', 't', 1)", "0"]).is_err());
        let mut user = rig.redis.connect();
        rig.client.run("ACL SETUSER app on >pw +@all %R~mycache:t:* ~mycache:t:{2}");
        user.run("AUTH app pw");
        for line in ["DELETEROW t 1", "UPDATE t 1 NULLS 1 v", "INCRBY t 1 v 1", "INSERT t FIELDS 1 v 1"] {
            user.refused("NOPERM", &format!("MYCACHE.{line}"));
        }
        user.run("MYCACHE.INSERT t FIELDS 2 id 2 v 2");
        rig.client.run("MYCACHE.DRAIN");
        assert_eq!(rig.db.value("SELECT SUM(v) FROM t").unwrap(), "3");
        assert!(try_catalog(rig, "[table.t]\nid_owner = 'redis'").unwrap_err().contains("line 1"));
    });
}

#[test]
fn the_next_read_shows_what_mysql_made_of_a_write_and_so_do_queries() {
    let sql = "CREATE TRIGGER twice BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = NEW.v * 2; INSERT INTO t VALUES (2, 2)";
    let mut rig = writable(
        "through",
        Setup { sql, is_proxied: true, ..Setup::default() },
        &[],
        "[query.q]\nsql = 'SELECT v FROM t WHERE id = ?'",
    );
    for v in 1..100 {
        if v == 97 {
            rig.proxy.stall_binlog();
        }
        rig.client.run(&format!("MYCACHE.UPDATE t 1 FIELDS 1 v {v}"));
        assert_eq!((rig.client.v("t 1"), rig.client.text("MYCACHE.QUERY q 1")), (Some(2 * v), format!("v {}", 2 * v)));
    }
}

#[test]
fn a_commit_whose_answer_is_lost_is_unknown_and_not_repeated() {
    let setup = Setup { config: "mycache.feed manual\nmycache.timeout-ms 20000", is_proxied: true, ..Setup::default() };
    let mut rig = writable("through", setup, &[], "");
    rig.client.v("t 1");
    rig.proxy.cut();
    assert_eq!(rig.client.number("MYCACHE.INCRBY t 1 v 1"), 2, "a connection that closed while idle is no failure");
    rig.client.v("t 1");
    rig.proxy.hold_reply_to("COMMIT AND");
    rig.client.send("MYCACHE.INCRBY t 1 v 1");
    rig.proxy.wait_for_held_reply();
    rig.proxy.cut();
    assert!(rig.client.receive().unwrap_err().contains("unknown"));
    assert_eq!((rig.client.v("t 1"), rig.db.value("SELECT v FROM t")), (Some(3), Some("3".into())));
}

#[test]
fn concurrent_writes_share_commits_but_not_failures_or_lock_waits() {
    let sql = format!("{}; ALTER TABLE t ADD CHECK (v < 1000)", Rig::rows_up_to(40));
    let mut rig =
        writable("through", Setup { sql: &sql, config: "mycache.timeout-ms 40000", ..Setup::default() }, &[], "");
    let mut holder = rig.server().connect();
    holder.run("BEGIN; UPDATE t SET v = 100 WHERE id = 1");
    let mut clients: Vec<_> = (1..=41).map(|id| (id, rig.redis.connect())).collect();
    for round in 1..=5 {
        for (id, client) in clients.iter_mut().skip(usize::from(round > 1)) {
            client.send(&format!("MYCACHE.INCRBY t {id} v {}", if *id == 20 { 1000 } else { *id }));
        }
        for (id, client) in &mut clients[1..] {
            match id {
                20 => assert!(client.receive().unwrap_err().starts_with("MYSQLERR")),
                41 => assert_eq!(client.receive(), Ok(Value::Nil)),
                _ => assert_eq!(client.receive(), Ok(Value::Int(*id * (round + 1)))),
            }
        }
    }
    holder.run("COMMIT");
    assert_eq!(clients[0].1.receive(), Ok(Value::Int(101)));
    wait_until("no connection is left in a transaction", || rig.db.try_run("ALTER TABLE t COMMENT 'free'").is_ok());
}

#[test]
fn a_read_after_a_write_equals_what_mysql_ends_up_with() {
    let sql = "CREATE TABLE m (id INT PRIMARY KEY, z INT(5) ZEROFILL, y YEAR, d DOUBLE, f FLOAT, p DOUBLE(7, 2), j JSON, \
        c CHAR(3), e SET('a', 'b'), b BINARY(3), t TIME(2)); INSERT INTO m (id) VALUES (1)";
    in_both_modes(sql, &["m"], |rig| {
        for pair in [
            "z 5",
            "y 0",
            "d 1e20",
            "d 0.000001",
            "d 0.1",
            "f 1.2345679",
            "f 1.5",
            "p 1.2",
            "j [1,2]",
            "e B,a",
            "b x",
            "t 1:2:3",
        ] {
            rig.client.run(&format!("MYCACHE.UPDATE m 1 FIELDS 1 {}", pair.replace("y 0", "y 0000")));
            let shown = rig.client.row("m 1");
            rig.client.run("MYCACHE.DRAIN");
            assert_eq!(shown, rig.db.row("SELECT * FROM m"), "{pair}");
        }
    });
}

#[test]
fn a_row_that_is_deleted_and_inserted_again_is_one_row_in_any_spelling() {
    in_both_modes(
        "CREATE TABLE s (id VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO s VALUES ('bob', 1)",
        &["s"],
        |rig| {
            for (line, reply) in [
                ("DELETEROW s bob", "1"),
                ("DRAIN", "OK"),
                ("INSERT s FIELDS 2 id bob v 5", "bob"),
                ("INCRBY s bob v 1", "6"),
                ("DELETEROW s bob", "1"),
                ("INSERT s FIELDS 2 id BOB v 5", "BOB"),
                ("INCRBY s BOB v 1", "6"),
                ("DRAIN", "OK"),
                ("INCRBY s BOB v 1", "7"),
                ("INCRBY s bob v 1", "8"),
                ("GET s Bob", "id BOB v 8"),
            ] {
                assert_eq!(rig.client.text(&format!("MYCACHE.{line}")), reply, "{line}");
            }
        },
    );
}
