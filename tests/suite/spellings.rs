//! INVALIDATE costs about one row, in whatever spelling it names that.

use testbed::{Rig, Setup, is_mariadb, wait_until};

const NAMES: [&str; 9] = ["Иван", "Ольга", "Νίκος", "José", "Zoë", "Alice", "Strasse", "王一", "さくら"];

fn table(collation: &str) -> String {
    format!(
        "DROP TABLE IF EXISTS u; CREATE TABLE u (id VARCHAR(20) COLLATE {collation} PRIMARY KEY, v INT); \
         INSERT INTO u VALUES ('{}', 1)",
        NAMES.join("', 1), ('")
    )
}

/// With time to learn a collation on a busy machine. A call that runs out of time drops the whole table.
fn patient(sql: &str) -> Rig {
    Setup { sql, config: "mycache.feed manual\nmycache.timeout-ms 20000", ..Setup::default() }.start()
}

/// Asserts that every row is current, and gives those that were not cached.
#[track_caller]
fn missing(rig: &mut Rig) -> Vec<&'static str> {
    let is_missing = |name: &&str| {
        let (misses, stored) = (rig.client.stat("misses"), rig.db.row(&format!("SELECT * FROM u WHERE id = '{name}'")));
        assert_eq!(rig.client.row(&format!("u {name}")), stored, "{name}");
        rig.client.stat("misses") > misses && stored.is_some()
    };
    NAMES.into_iter().filter(is_missing).collect()
}

#[test]
fn another_spelling_evicts_only_its_row_even_if_that_is_gone_or_renamed() {
    let mut rig = patient("");
    let default = if is_mariadb() { "utf8mb4_uca1400_ai_ci" } else { "utf8mb4_0900_ai_ci" };
    for collation in [default, "utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_czech_ci"] {
        for (change, is_left) in
            [("UPDATE u SET v = 2", true), ("UPDATE u SET id = LOWER(id), v = 2", true), ("DELETE FROM u", false)]
        {
            let mut spellings =
                vec![("Иван", "ИВАН"), ("Νίκος", "νικοσ"), ("José", "jose"), ("Zoë", "ZÖE"), ("Alice", "Àlice")];
            if collation != "utf8mb4_general_ci" {
                spellings.extend([("Strasse", "straße"), ("王一", "王⼀"), ("さくら", "サクラ")]);
            }
            for (stored, named) in spellings {
                rig.db.run(&table(collation));
                rig.client.run("MYCACHE.FLUSH *");
                missing(&mut rig);
                rig.db.run(&format!("{change} WHERE id = '{named}'"));
                let case = format!("{change} for {named} under {collation}");
                assert_eq!(rig.client.number(&format!("MYCACHE.INVALIDATE u {named}")), 1, "{case}");
                assert_eq!(missing(&mut rig), [stored][..usize::from(is_left)], "{case}");
            }
        }
    }
}

#[test]
fn ids_that_are_not_cached_cost_nothing_however_many_rows_are() {
    let sql = format!(
        "{}; CREATE TABLE c (n INT, id VARCHAR(20) COLLATE utf8mb4_general_ci, v INT, PRIMARY KEY (n, id)); \
         INSERT INTO c SELECT id % 2, CONCAT('Имя', id DIV 2), 1 FROM t",
        Rig::rows_up_to(9000)
    );
    let mut rig = patient(&sql);
    let ids: Vec<String> = (1..=9000).map(|id| format!("{} Имя{}", id % 2, id / 2)).collect();
    let read_all = format!("MYCACHE.MGET c {}", ids.join(" "));
    rig.client.run(&read_all);
    rig.db.run("UPDATE c SET v = 2 WHERE n = 1 AND id = 'Имя4000'");
    assert_eq!(rig.client.number("MYCACHE.INVALIDATE c 1 Никто 0 nobody 1 ИМЯ4000"), 1);
    let misses = rig.client.stat("misses");
    rig.client.run(&read_all);
    assert_eq!((rig.client.stat("misses") - misses, rig.client.v("c 1 Имя4000")), (1, Some(2)));
}

#[test]
fn a_call_that_cannot_wait_for_mysql_still_evicts_its_row() {
    let config = "mycache.feed manual\nmycache.timeout-ms 600";
    let mut rig = Setup { sql: &table("utf8mb4_general_ci"), config, ..Setup::default() }.start();
    for named in ["ИВАН", "jose", "Àlice"] {
        let (change, invalidate) =
            (format!("UPDATE u SET v = v + 1 WHERE id = '{named}'"), format!("MYCACHE.INVALIDATE u {named}"));
        missing(&mut rig);
        rig.db.run(&change);
        for line in ["MULTI", &invalidate, "EXEC"] {
            rig.client.run(line);
        }
        missing(&mut rig);

        rig.db.run(&format!("{change}; LOCK TABLES u WRITE"));
        rig.client.run(&invalidate);
        rig.db.run("UNLOCK TABLES");
        missing(&mut rig);
    }
}

#[test]
fn the_row_is_evicted_even_if_the_client_leaves_before_the_reply() {
    let mut rig = Rig::manual(&table("utf8mb4_general_ci"));
    missing(&mut rig);
    rig.db.run("UPDATE u SET v = 2 WHERE id = 'Иван'; LOCK TABLES u WRITE");
    let mut leaver = rig.redis.connect();
    leaver.send("MYCACHE.INVALIDATE u ИВАН");
    wait_until("the call waits", || rig.client.info("clients", "blocked_clients") == "1");
    drop(leaver);
    rig.db.run("UNLOCK TABLES");
    wait_until("the row is evicted", || rig.client.v("u Иван") == Some(2));
}
