//! FIND: rows by any index.

use testbed::{Client, Rig, Row, Setup, is_mariadb, text, wait_until};

use crate::catalog::use_catalog;
use crate::samples;

pub const SHOP: &str = "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(40) COLLATE utf8mb4_general_ci UNIQUE, pin INT, KEY (pin)); \
    CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, status VARCHAR(9), note TEXT, total DECIMAL(6, 2), \
        KEY (user_id, status, total), FULLTEXT (note), FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE); \
    INSERT INTO users VALUES (1, 'ada@example.org', 1), (2, 'zoë@example.org', 2), (3, NULL, 3); \
    INSERT INTO orders VALUES (1, 1, 'paid', 'a', 9), (2, 1, 'open', NULL, 5), (3, 2, 'open', 'c', 1), (4, 1, 'OPEN', 'd', 2)";

fn rows_of(reply: redis::Value) -> Vec<Row> {
    reply.into_sequence().unwrap().into_iter().filter_map(Client::to_row).collect()
}

/// The ids that it finds, and whether that was a hit.
#[track_caller]
fn ids(rig: &mut Rig, arguments: &str) -> (String, bool) {
    let misses = rig.client.stat("misses");
    let found = rig.client.text(&format!("MYCACHE.FIND {arguments} FIELDS 1 id"));
    (found.replace("id ", ""), rig.client.stat("misses") == misses)
}

#[test]
fn it_finds_by_unique_keys_and_leading_columns_in_key_order() {
    let mut rig = Rig::new(SHOP);
    let expected = rig.db.rows("SELECT * FROM orders WHERE user_id = 1 ORDER BY id");
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        for _ in 0..5 {
            assert_eq!(rows_of(client.run("MYCACHE.FIND orders user_id 01")), expected);
            assert_eq!(
                client.text("MYCACHE.FIND orders user_id 2 JSON"),
                format!("[{}]", client.text("MYCACHE.GET orders 3 JSON"))
            );
            assert_eq!(
                client.text("MYCACHE.FIND orders user_id 1 LIMIT 2 FIELDS 2 note total JSON"),
                r#"[{"note":"a","total":"9.00"},{"note":null,"total":"5.00"}]"#
            );
        }
    }
    for (arguments, found) in [
        ("users email ZOE@example.org", "2"),
        ("users email nobody", ""),
        ("users id 3", "3"),
        ("orders user_id,status 1 open", "2 4"),
        ("orders STATUS,user_id open 1 LIMIT 1", "2"),
        ("app.orders user_id,total,status 1 2 open", "4"),
    ] {
        assert_eq!([(); 2].map(|()| ids(&mut rig, arguments)), [(found.into(), false), (found.into(), true)]);
    }
    assert_eq!(ids(&mut rig, "users email nobody FRESH"), ("".into(), false));
}

#[test]
fn it_refuses_what_would_scan_the_table_or_does_not_fit() {
    let mut rig = Rig::new(SHOP);
    for (code, arguments) in [
        ("NOINDEX", "orders status open"),
        ("NOINDEX", "orders user_id,total 1 1"),
        ("NOINDEX", "orders note a"),
        ("NOCOLUMN", "orders nothing 1"),
        ("NOTABLE", "nothing id 1"),
        ("BADID", "orders user_id 1abc"),
        ("ERR", "orders user_id,status 1"),
        ("ERR", "orders user_id,user_id 1 1"),
        ("ERR", "orders user_id 1 LIMIT 0"),
        ("ERR", "orders user_id 1 2"),
        ("ERR", "orders user_id 1 FIELDS 2 note note"),
    ] {
        rig.client.refused(code, &format!("MYCACHE.FIND {arguments}"));
    }
    rig.db.run("CREATE INDEX by_status ON orders (status(2))");
    assert_eq!(ids(&mut rig, "orders status open").0, "2 3 4");
    rig.write(&format!(
        "ALTER TABLE orders ALTER INDEX by_status {}",
        if is_mariadb() { "IGNORED" } else { "INVISIBLE" }
    ));
    rig.client.refused("NOINDEX", "MYCACHE.FIND orders status paid");
}

#[test]
fn a_change_evicts_only_the_lookups_of_its_old_and_new_values() {
    let mut rig = Rig::new(SHOP);
    let all = [
        "orders user_id 1",
        "orders user_id 2",
        "orders user_id 3",
        "users email ADA@example.org",
        "users email zoe@example.org",
    ];
    let mut after = |change: &str| {
        rig.write(change);
        all.map(|arguments| ids(&mut rig, arguments)).map(|(found, is_hit)| if is_hit { "hit".into() } else { found })
    };
    assert_eq!(after("DO 0"), ["1 2 4", "3", "", "1", "2"]);
    assert_eq!(after("UPDATE orders SET user_id = 3 WHERE id = 3"), ["hit", "", "3", "hit", "hit"]);
    assert_eq!(after("UPDATE orders SET note = 'x' WHERE id = 2"), ["1 2 4", "hit", "hit", "hit", "hit"]);
    assert_eq!(after("UPDATE users SET email = 'ZOË@example.org' WHERE id = 2"), ["hit", "hit", "hit", "hit", "2"]);
    assert_eq!(after("DELETE FROM users WHERE id = 1"), ["", "hit", "hit", "", "hit"]);
    assert_eq!(after("CREATE INDEX by_total ON orders (total)"), ["hit"; 5]);
}

#[test]
fn every_key_type_is_found_alone_and_together_and_is_evicted() {
    let mut rig = Rig::new(&samples::key_tables());
    for (index, (kind, _)) in samples::key_types().into_iter().enumerate() {
        let table = format!("f{index}");
        rig.db.run(&format!(
            "CREATE TABLE {table} (id {kind}, v INT, n INT AUTO_INCREMENT PRIMARY KEY, KEY (id)); \
             INSERT INTO {table} (id, v) SELECT * FROM k{index}; INSERT INTO {table} (id, v) SELECT * FROM k{index}"
        ));
        let values: Vec<Vec<u8>> = rig
            .db
            .rows(&format!("SELECT id FROM k{index}"))
            .into_iter()
            .map(|mut row| row.remove(0).1.unwrap())
            .collect();
        for (change, option) in [
            ("DO 0", "FRESH"),
            (&format!("UPDATE {table} SET v = 1"), "LIMIT 9"),
            (&format!("UPDATE {table} SET v = 2"), "LIMIT 9"),
            (&format!("UPDATE {table} SET v = 3"), ""),
        ] {
            rig.write(change);
            let stored = rig.db.rows(&format!("SELECT * FROM {table} ORDER BY n"));
            let count = (4 + option.split_whitespace().count()).to_string();
            let mut batch = vec![&b"MYCACHE.BATCH"[..]];
            for value in &values {
                batch.extend([count.as_bytes(), b"FIND", table.as_bytes(), b"id", value]);
                batch.extend(option.split_whitespace().map(str::as_bytes));
            }
            for (value, reply) in values.iter().zip(rig.client.try_parts(&batch).unwrap().into_sequence().unwrap()) {
                let expected: Vec<Row> =
                    stored.iter().filter(|row| row[0].1.as_ref() == Some(value)).cloned().collect();
                assert_eq!(
                    (rows_of(reply.clone()), 2),
                    (expected.clone(), expected.len()),
                    "{kind}, {change}: {reply:?}"
                );
            }
        }
    }
}

#[test]
fn its_json_is_that_of_get_for_every_type() {
    let (sql, rows) = samples::wide_table();
    let mut rig = Rig::new(&sql);
    for id in 0..rows {
        let row = rig.client.text(&format!("MYCACHE.GET wide {id} JSON"));
        assert_eq!(rig.client.text(&format!("MYCACHE.FIND wide id {id} JSON")), format!("[{row}]"));
    }
}

#[test]
fn misses_for_different_values_share_one_select_and_a_misfit_fails_alone() {
    let sql = "CREATE TABLE u (id INT PRIMARY KEY, name VARCHAR(9) CHARACTER SET latin1, KEY (name)); \
        INSERT INTO u VALUES (1, 'Ann'), (2, 'bob'), (3, 'ANN')";
    let mut rig = Setup { sql, mysqld: Some(&[]), ..Setup::default() }.start();
    rig.client.run("MYCACHE.FIND u name x");
    let batch = |names: &str| {
        names.split(' ').fold("MYCACHE.BATCH".to_owned(), |all, name| format!("{all} 7 FIND u name {name} FIELDS 1 id"))
    };
    let queries = rig.client.stat("queries");
    let replies = rig.client.run(&batch("ann BOB Ann none")).into_sequence().unwrap();
    assert_eq!(replies.iter().map(text).collect::<Vec<_>>(), ["id 1 id 3", "id 2", "id 1 id 3", ""]);
    assert_eq!(rig.client.stat("queries"), queries + 1);
    let replies = rig.client.run(&batch("Bob 王 aNN")).into_sequence().unwrap();
    assert_eq!([text(&replies[0]), text(&replies[2])], ["id 2", "id 1 id 3"]);
    assert!(text(&replies[1]).starts_with("BADID"), "{replies:?}");
}

#[test]
fn a_value_with_very_many_rows_does_not_cut_the_others_short() {
    let mut rig =
        Rig::new(&format!("{}; UPDATE t SET v = 0 WHERE id > 2; CREATE INDEX by_v ON t (v)", Rig::rows_up_to(6002)));
    rig.client.run("MYCACHE.FIND t v 9");
    let replies = rig.client.run("MYCACHE.BATCH 4 FIND t v 1 4 FIND t v 0 4 FIND t v 2").into_sequence().unwrap();
    assert_eq!(replies.into_iter().map(|reply| rows_of(reply).len()).collect::<Vec<_>>(), [1, 6000, 1]);
}

#[test]
fn an_excluded_column_is_neither_matched_nor_returned_and_the_acl_needs_every_row() {
    let mut rig = Rig::new(SHOP);
    assert_eq!(ids(&mut rig, "users pin 1").0, "1");
    rig.client.run("MYCACHE.FIND users id 1");
    use_catalog(&mut rig, "[table.users]\nexclude = ['pin']");
    rig.client.refused("NOCOLUMN", "MYCACHE.FIND users pin 1");
    rig.client.refused("NOCOLUMN", "MYCACHE.FIND users id 1 FIELDS 1 pin");
    assert_eq!(rig.client.text("MYCACHE.FIND users id 1"), "id 1 email ada@example.org");
    rig.client.run("ACL SETUSER web on >pw +mycache.find %R~mycache:orders:* %R~mycache:users:{1} ~mycache:@find:*");
    let mut web = rig.redis.connect();
    web.run("AUTH web pw");
    web.refused("NOPERM", "MYCACHE.FIND users id 1");
    assert_eq!(rows_of(web.run("MYCACHE.FIND orders user_id 2")).len(), 1);
}

#[test]
fn queued_writes_show_once_they_are_drained() {
    let sql = "GRANT ALL ON app.* TO cache; CREATE INDEX by_v ON t (v)";
    let mut rig = Setup { sql, config: "appendonly yes", ..Setup::default() }.start();
    use_catalog(&mut rig, "[table.t]\nwrite = 'behind'");
    assert_eq!(ids(&mut rig, "t v 2").0, "");
    rig.client.run("MYCACHE.INCRBY t 1 v 1");
    rig.client.run("MYCACHE.DRAIN");
    assert_eq!(ids(&mut rig, "t v 2").0, "1");
}

#[test]
fn without_a_feed_it_follows_rows_and_columns_within_the_bound() {
    let config = "mycache.max-stale-ms 300";
    let mut rig =
        Setup { sql: "CREATE INDEX by_v ON t (v)", config, mysqld: Some(&["--skip-log-bin"]), ..Setup::default() }
            .start();
    assert_eq!(rig.client.text("MYCACHE.FIND t v 1"), "id 1 v 1");
    rig.db.run("ALTER TABLE t ADD w INT DEFAULT 5 FIRST, DROP INDEX by_v, ADD INDEX other (v)");
    wait_until("it has the new column", || rig.client.text("MYCACHE.FIND t v 1") == "w 5 id 1 v 1");
    assert_eq!(ids(&mut rig, "t v 1").0, "1");
}
