//! GET and FIND with COLUMNS.

use testbed::{Rig, Setup, text};

use crate::samples;
use crate::write_through::writable;

#[test]
fn get_and_find_give_the_types_and_values_that_sql_gives() {
    let (sql, rows) = samples::wide_table();
    let mut rig = Setup { sql: &sql, config: "mycache.sql yes", ..Setup::default() }.start();
    for mut client in [rig.redis.connect(), rig.redis.connect_resp3()] {
        for id in 0..rows {
            let select = format!("SELECT * FROM wide WHERE id = {id}");
            for options in [&["COLUMNS"][..], &["JSON", "COLUMNS"]] {
                let expected = client.try_parts(&[&["MYCACHE.SQL", &select], options].concat()).unwrap();
                let options = options.join(" ");
                // Repeated hits are served another way than the first.
                for _ in 0..5 {
                    assert_eq!(client.run(&format!("MYCACHE.GET wide {id} {options}")), expected);
                    assert_eq!(client.run(&format!("MYCACHE.FIND wide id {id} {options}")), expected);
                }
            }
            rig.assert_current("wide", id);
        }
    }
}

#[test]
fn columns_goes_with_the_other_options_and_with_batch() {
    let mut rig = Rig::new(
        "CREATE TABLE p (id INT PRIMARY KEY, kind INT, price DECIMAL(4, 2), body TEXT, KEY (kind)); \
         INSERT INTO p VALUES (1, 7, 1.5, REPEAT('x', 20000)), (2, 7, NULL, '')",
    );
    let heading = r#"[["price","decimal"],["id","int"]]"#;
    for options in ["FRESH", "LIMIT 5", "LIMIT 5"] {
        let found = rig.client.text(&format!("MYCACHE.FIND p kind 7 FIELDS 2 price id COLUMNS JSON {options}"));
        assert_eq!(found, format!(r#"[{heading},[["1.50",1],[null,2]]]"#));
    }
    for _ in 0..2 {
        let batch = "MYCACHE.BATCH 7 GET p 1 FIELDS 1 price COLUMNS 8 FIND p kind 7 FIELDS 1 id COLUMNS";
        assert_eq!(text(&rig.client.run(batch)), "price decimal 1.50 id int 1 2");
    }
    let by_key = rig.client.text("MYCACHE.GETKEY mycache:p:{1} COLUMNS JSON FIELDS 2 price id");
    assert_eq!(by_key, format!(r#"[{heading},[["1.50",1]]]"#));
    assert_eq!(rig.client.run("MYCACHE.GET p 3 COLUMNS"), redis::Value::Nil);
    assert_eq!(rig.client.text("MYCACHE.FIND p kind 8 FIELDS 2 price id COLUMNS JSON"), format!("[{heading},[]]"));
}

#[test]
fn the_types_follow_ddl() {
    let mut rig = Rig::new("");
    for (ddl, expected) in
        [("DO 0", "id int v int 1 1"), ("ALTER TABLE t MODIFY v DECIMAL(3, 1)", "id int v decimal 1 1.0")]
    {
        rig.write(ddl);
        for _ in 0..5 {
            assert_eq!(rig.client.text("MYCACHE.GET t 1 COLUMNS"), expected);
            assert_eq!(rig.client.text("MYCACHE.FIND t id 1 COLUMNS"), expected);
        }
    }
}

#[test]
fn a_queued_row_has_types() {
    let mut rig = writable("behind", Setup::default(), &[], "");
    rig.db.run("BEGIN; SELECT * FROM t WHERE id = 1 LOCK IN SHARE MODE");
    rig.client.run("MYCACHE.UPDATE t 1 FIELDS 1 v 5");
    assert_eq!(rig.client.text("MYCACHE.GET t 1 COLUMNS JSON"), r#"[[["id","int"],["v","int"]],[[1,5]]]"#);
    assert_eq!(rig.client.stat("queued_writes"), 1);
    rig.db.run("COMMIT");
}
