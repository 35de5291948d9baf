//! With the generated triggers, every plain read shows every commit.

use std::time::Duration;

use testbed::{Mysqld, Rig, Setup, text, wait_until};

use crate::binlog_connection::replicate;
use crate::binlog_formats::assert_no_broad_eviction;
use crate::no_feed::assert_seen_within;
use crate::{cascades, samples};

pub const BOUND: Duration = Duration::from_millis(1000);

/// The plug-in's file, for the ACL user that the manual gives. The timeout is long because tests share the machine.
pub fn plugin_config(rig: &Rig) -> String {
    format!("servers = ['redis://plugin:pw@127.0.0.1:{}']\ntimeout_ms = 5000\n", rig.redis.port)
}

/// With hooks on `tables`, and with the binlog off unless `setup` has server options.
pub fn hooked_with(setup: Setup, tables: &str) -> Rig {
    let sql = format!(
        "GRANT TRIGGER ON app.* TO cache; GRANT PROCESS ON *.* TO cache; {}",
        if setup.sql.is_empty() { "DO 0" } else { setup.sql }
    );
    let config = format!("user plugin on >pw +mycache.notice +mycache.invalidate %W~mycache:*\n{}", setup.config);
    let mut rig =
        Setup { sql: &sql, config: &config, mysqld: setup.mysqld.or(Some(&["--skip-log-bin"])), ..setup }.start();
    let plugin = plugin_config(&rig);
    rig.server().configure_plugin(&plugin);
    rig.run_hooks_script(tables);
    rig
}

pub fn hooked(sql: &str, tables: &str) -> Rig {
    hooked_with(Setup { sql, config: "mycache.max-stale-ms 1000", ..Setup::default() }, tables)
}

#[track_caller]
pub fn wait_for_mode(rig: &mut Rig, mode: &str, reason: &str) {
    wait_until(&format!("t is in mode {mode}: {reason}"), || {
        let status = rig.client.try_run("MYCACHE.STATUS t").map(|status| text(&status)).unwrap_or_default();
        status.contains(&format!("mode {mode}")) && status.contains(reason)
    });
}

fn our_triggers(rig: &mut Rig) -> usize {
    rig.db.rows("SELECT 1 FROM information_schema.TRIGGERS WHERE TRIGGER_NAME LIKE 'mycache%'").len()
}

#[test]
fn a_read_inside_an_open_transaction_is_not_kept() {
    let mut rig = hooked("INSERT INTO t VALUES (9, 9)", "t");
    rig.client.run("MYCACHE.MGET t 1 2 9");
    assert!(rig.client.number("TTL mycache:t:{1}") > 3000);
    for ending in ["ROLLBACK", "COMMIT"] {
        for change in [
            "UPDATE t SET v = v + 1 WHERE id = 1",
            "UPDATE t SET id = 2 WHERE id = 1",
            "DELETE FROM t WHERE id < 9",
            "REPLACE INTO t VALUES (1, 7)",
        ] {
            let before = rig.client.text("MYCACHE.MGET t 1 2");
            rig.db.run(&format!("BEGIN; {change}"));
            assert_eq!(rig.client.text("MYCACHE.MGET t 1 2"), before);
            rig.db.run(ending);
            (1..=2).for_each(|id| rig.assert_current("t", id));
            ["t 1", "t 2", "t 9"].iter().for_each(|row| _ = rig.client.hit(row));
        }
    }
    let status = rig.client.status("");
    assert_eq!([&status["mode"], &status["health"]], ["hooks", "ok"]);
    assert_no_broad_eviction(&mut rig);
}

#[test]
fn a_transaction_that_began_before_the_table_was_first_read_is_waited_for() {
    let mut rig = hooked("", "t");
    rig.db.run("BEGIN; UPDATE t SET v = 2");
    assert_eq!(rig.client.v("t 1"), Some(1));
    rig.db.run("COMMIT");
    assert_eq!((rig.client.v("t 1"), rig.client.hit("t 1")), (Some(2), Some(2)));
}

#[test]
fn rows_are_locked_only_while_a_notice_is_unproven() {
    let mut rig = hooked("", "t");
    let mut id = 1;
    let mut reads_without_a_lock = |rig: &mut Rig| {
        let locked = rig.client.stat("rows_locked");
        id += 1;
        rig.client.v(&format!("t {id}"));
        rig.client.stat("rows_locked") == locked
    };
    wait_until("the transactions from before the hooks were trusted have ended", || reads_without_a_lock(&mut rig));
    rig.db.run("BEGIN; UPDATE t SET v = 2");
    assert!(reads_without_a_lock(&mut rig));
    // Long enough for several listings of the open transactions.
    rig.db.run("DO SLEEP(1.5)");
    assert_eq!((rig.client.v("t 1"), rig.client.exists("mycache:t:{1}")), (Some(1), false));
    rig.db.run("COMMIT");
}

#[test]
fn every_key_type_is_evicted_by_its_own_key() {
    let setup = Setup {
        sql: &samples::key_tables(),
        mysqld: Some(&["--skip-log-bin", "--default-time-zone=+08:00"]),
        ..Setup::default()
    };
    let mut rig = hooked_with(setup, "*");
    let rows = samples::assert_key_tables_current(&mut rig);
    assert_eq!(rig.client.entries(), rows as i64);
    let mut writer = rig.server().connect();
    writer.run("SET time_zone = '-03:00', sql_mode = 'ANSI,PAD_CHAR_TO_FULL_LENGTH', NAMES latin1");
    (0..samples::key_types().len()).for_each(|table| writer.run(&format!("UPDATE k{table} SET v = v + 1")));
    assert_eq!(rig.client.text("KEYS *{*"), "");
    samples::assert_key_tables_current(&mut rig);
    assert_no_broad_eviction(&mut rig);
}

#[test]
fn composite_and_collated_keys_odd_names_and_myisam_are_current() {
    for engine in ["InnoDB", "MyISAM"] {
        let mut rig = hooked(
            &format!(
                "CREATE TABLE `a``//'b` (`x y` INT, `;` VARCHAR(9), v INT, PRIMARY KEY (`;`, `x y`)) ENGINE = {engine}"
            ),
            "a`//'b",
        );
        for change in [
            "INSERT INTO @ VALUES (1, 'Ann', 1)",
            "UPDATE @ SET v = 2",
            "UPDATE @ SET `x y` = 2",
            "UPDATE @ SET `;` = 'ANN'",
            "DELETE FROM @",
        ] {
            rig.db.run(&format!("BEGIN; {}", change.replace('@', "`a``//'b`")));
            ["ann 1", "ann 2"].iter().for_each(|id| _ = rig.client.row(&format!("a`//'b {id}")));
            rig.db.run("COMMIT");
            for x in [1, 2, 1, 2] {
                let expected = rig.db.row(&format!("SELECT * FROM `a``//'b` WHERE `x y` = {x}"));
                assert_eq!(rig.client.row(&format!("a`//'b ann {x}")), expected, "{engine}: {change}");
            }
        }
        assert_eq!(rig.client.status("a`//'b")["mode"], "hooks");
    }
}

#[test]
fn cascades_from_unserved_parents_are_current() {
    let mut rig = hooked("", "t DROP");
    for (action, change) in cascades::CASCADES {
        rig.db.run(&format!(
            "DROP TABLE IF EXISTS g, c, r; DELETE FROM t; INSERT INTO t VALUES (1, 1); {}",
            cascades::family(action)
        ));
        ["c", "g"].iter().for_each(|table| rig.run_hooks_script(table));
        rig.client.run("MYCACHE.SYNC");
        ["c 7", "g 8"].iter().for_each(|row| _ = rig.client.row(row));
        rig.db.run("UPDATE t SET v = 3");
        assert!(rig.client.exists("mycache:g:{8}") && rig.client.status("g")["mode"] == "hooks");
        rig.db.run(&format!("BEGIN; {change}"));
        ["c 7", "g 8"].iter().for_each(|row| _ = rig.client.row(row));
        rig.db.run("COMMIT");
        rig.assert_current("c", 7);
        rig.assert_current("g", 8);
    }
}

#[test]
fn a_bulk_statement_drops_its_table_and_stays_current() {
    let mut rig = hooked(&Rig::rows_up_to(60_000), "t");
    rig.client.v("t 60000");
    let (mut writer, mut reader) = (rig.server().connect(), rig.redis.connect());
    std::thread::scope(|scope| {
        let update = scope.spawn(|| writer.run("UPDATE t SET v = 0"));
        for id in (1..=60).rev().cycle().take_while(|_| !update.is_finished()) {
            reader.v(&format!("t {}", id * 1000));
        }
    });
    (1..=60).for_each(|id| assert_eq!(rig.client.v(&format!("t {}", id * 1000)), Some(0)));
    let notices: u32 =
        rig.client.info("commandstats", "cmdstat_mycache.notice")[6..].split(',').next().unwrap().parse().unwrap();
    assert!((10_000..11_000).contains(&notices), "{notices}");
}

#[test]
fn the_script_can_run_twice_and_drop_undoes_only_its_own_table() {
    let mut rig = hooked(
        &(cascades::family("ON DELETE CASCADE")
            + "; CREATE TRIGGER mine BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = 42"),
        "*",
    );
    let all = our_triggers(&mut rig);
    rig.run_hooks_script("*");
    assert_eq!(our_triggers(&mut rig), all);
    rig.run_hooks_script("t drop");
    assert_eq!(our_triggers(&mut rig), all - 3);
    assert_eq!([&rig.client.status("t")["mode"], &rig.client.status("c")["mode"]], ["none", "hooks"]);
    rig.db.run("RENAME TABLE r TO renamed; DROP TABLE g");
    let before = our_triggers(&mut rig);
    rig.run_hooks_script("renamed DROP");
    assert_eq!(our_triggers(&mut rig), before - 3);
    rig.run_hooks_script("* DROP");
    rig.db.run("UPDATE t SET v = 0");
    assert_eq!((our_triggers(&mut rig), rig.db.value("SELECT v FROM t").unwrap().as_str()), (0, "42"));
    rig.client.refused("NOTABLE", "MYCACHE.HOOKS nope");
}

#[test]
fn installing_gives_up_behind_an_open_transaction_and_leaves_replicas_alone() {
    let mut rig = hooked_with(Setup { mysqld: Some(&[]), ..Setup::default() }, "t DROP");
    let replica = Mysqld::start(&[]);
    let mut replica_db = Rig::prepare(&replica);
    replicate(&mut replica_db, rig.server());
    let script = rig.client.text("MYCACHE.HOOKS t");
    rig.db.run("BEGIN; SELECT * FROM t");
    assert!(rig.server().pipe(script.as_bytes()).unwrap_err().contains("Lock wait timeout"));
    rig.db.run("COMMIT");
    rig.server().pipe(script.as_bytes()).unwrap();
    rig.db.run("UPDATE t SET v = 2; SET binlog_format = STATEMENT; UPDATE t SET v = v + 1");
    wait_until("the replica has both writes", || replica_db.value("SELECT v FROM t").unwrap() == "3");
}

#[test]
fn what_fires_no_trigger_shows_within_the_bound_with_or_without_the_process_grant() {
    for (engine, revoke) in [("InnoDB", "DO 0"), ("InnoDB", "REVOKE PROCESS ON *.* FROM cache"), ("MyISAM", "DO 0")] {
        let mut rig = hooked(&format!("ALTER TABLE t ENGINE = {engine}; {revoke}"), "t");
        for ddl in [
            "TRUNCATE t",
            "ALTER TABLE t DROP v, ADD v INT",
            "ALTER TABLE t ADD w INT DEFAULT 5",
            "CREATE TABLE n LIKE t; INSERT INTO n (id, v) VALUES (1, 8); RENAME TABLE t TO o, n TO t",
        ] {
            rig.write("REPLACE INTO t (id, v) VALUES (1, 1)");
            wait_until("the row is cached", || {
                rig.client.v("t 1").is_some() && rig.client.number("TTL mycache:t:{1}") > 3000
            });
            rig.db.run(ddl);
            assert_seen_within(BOUND, || rig.client.row("t 1") == rig.db.row("SELECT * FROM t"));
        }
        wait_for_mode(&mut rig, "none", "MYCACHE.HOOKS t");
        rig.run_hooks_script("t");
        wait_for_mode(&mut rig, "hooks", "");
        rig.client.v("t 1");
        rig.write("TRUNCATE t");
        assert_eq!(rig.client.v("t 1"), None);
    }
}

#[test]
fn hand_written_triggers_and_procedures_can_invalidate() {
    let mut rig =
        Setup { config: "mycache.feed manual", mysqld: Some(&["--skip-log-bin"]), ..Setup::default() }.start();
    rig.install_plugin("timeout_ms = 5000");
    rig.db.run(
        "CREATE TRIGGER mine AFTER UPDATE ON t FOR EACH ROW DO mycache_invalidate('t', OLD.id, NEW.id); \
         CREATE PROCEDURE forget(id INT) SELECT mycache_invalidate('app.t', id)",
    );
    for new in 2..4 {
        rig.db.run(&format!("BEGIN; UPDATE t SET v = {new}"));
        assert_eq!(rig.client.v("t 1"), Some(new - 1));
        rig.db.run("COMMIT");
        assert_eq!((rig.client.v("t 1"), rig.client.hit("t 1")), (Some(new), Some(new)));
    }
    assert_eq!((rig.db.value("CALL forget(1)").as_deref(), rig.client.exists("mycache:t:{1}")), (Some("0"), false));
}
