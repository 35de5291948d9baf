//! DDL that lands while a definition is loaded, and DDL that breaks a query.

use testbed::{Rig, wait_until};

use crate::catalog::use_catalog;

const CATALOG: &str = "[table.c]\nexclude = ['secret']\n\
    [query.q]\nsql = 'SELECT v FROM t WHERE id = ?'\n\
    [query.seen]\nsql = 'SELECT v FROM seen WHERE id = ?'";
const SCHEMA: &str = "CREATE TABLE spare LIKE t; INSERT INTO spare VALUES (1, 1); CREATE VIEW seen AS SELECT id, v FROM t; \
    CREATE TABLE p LIKE t; INSERT INTO p VALUES (1, 1); \
    CREATE TABLE c (id INT PRIMARY KEY, v INT, secret INT, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE); \
    INSERT INTO c VALUES (1, 1, 1); GRANT SHOW VIEW ON app.* TO cache";

#[test]
fn what_always_exists_is_never_refused_during_ddl() {
    for mut rig in [Rig::new(SCHEMA), Rig::manual(SCHEMA)] {
        use_catalog(&mut rig, CATALOG);
        let (db, client) = (&mut rig.db, &mut rig.client);
        std::thread::scope(|scope| {
            let ddl = scope.spawn(|| {
                for _ in 0..15 {
                    for table in ["t", "c", "p"] {
                        db.run(&format!("ALTER TABLE {table} ADD w INT; ALTER TABLE {table} DROP COLUMN w"));
                    }
                    db.run("RENAME TABLE t TO old, spare TO t, old TO spare");
                    db.run("CREATE OR REPLACE VIEW seen AS SELECT id, v FROM t");
                }
            });
            while !ddl.is_finished() {
                client.run("MYCACHE.FLUSH *");
                assert_eq!((client.v("t 1"), client.v("c 1")), (Some(1), Some(1)));
                assert_eq!([client.text("MYCACHE.QUERY q 1"), client.text("MYCACHE.QUERY seen 1")], ["v 1", "v 1"]);
            }
        });
        let log = rig.redis.log();
        assert!(!log.contains("is refused") && !log.contains("is not served"), "{log}");
    }
}

fn wait_for_failing(rig: &mut Rig, count: u64) -> (String, String) {
    wait_until(&format!("{count} queries fail"), || rig.client.stat("queries_failing") == count);
    let status = rig.client.status("");
    (status["health"].clone(), status["health_reason"].clone())
}

#[test]
fn health_is_degraded_while_a_query_no_longer_runs_though_nobody_calls_it() {
    let mut rig = Rig::new("CREATE TABLE u LIKE t; CREATE VIEW seen AS SELECT * FROM u");
    let timed = "[query.timed]\nsql = 'SELECT v FROM seen'\nmax_stale_ms = 60000\n";
    use_catalog(&mut rig, &format!("{timed}[query.q]\nsql = 'SELECT v FROM t WHERE id = ?'"));
    for (breaking, mending, count, cause) in [
        ("ALTER TABLE t DROP COLUMN v", "ALTER TABLE t ADD v INT", 1, "query 'q'"),
        ("RENAME TABLE u TO away", "RENAME TABLE away TO u", 1, "query 'timed'"),
        ("DROP VIEW seen", "CREATE VIEW seen AS SELECT * FROM u", 1, "query 'timed'"),
        (
            "GRANT INSERT ON app.* TO cache; REVOKE SELECT ON app.* FROM cache",
            "GRANT SELECT ON app.* TO cache",
            2,
            "denied",
        ),
    ] {
        rig.db.run(breaking);
        let (health, reason) = wait_for_failing(&mut rig, count);
        assert!(health == "degraded" && reason.contains(cause), "{breaking}: {reason}");
        assert_eq!(rig.client.info("mycache", "mycache_queries_failing"), count.to_string());
        rig.db.run(mending);
        assert_eq!(wait_for_failing(&mut rig, 0).0, "ok");
    }
    rig.db.run("DROP TABLE t");
    wait_for_failing(&mut rig, 1);
    use_catalog(&mut rig, timed);
    assert_eq!(rig.client.stat("queries_failing"), 0);
}

#[test]
fn a_broken_query_is_noticed_without_the_binlog_too() {
    let mut rig = Rig::manual("");
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT v FROM t'\nmax_stale_ms = 60000");
    rig.db.run("ALTER TABLE t DROP COLUMN v");
    let (health, reason) = wait_for_failing(&mut rig, 1);
    assert!(health == "degraded" && reason.contains("Unknown column"), "{reason}");
    rig.db.run("ALTER TABLE t ADD v INT");
    assert_eq!(wait_for_failing(&mut rig, 0).0, "ok");
}
