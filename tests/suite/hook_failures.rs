//! Each side is killed and frozen in turn. Writes go on, and no lost notice leaves a row wrong past the bound.

use testbed::{Redis, Rig, Setup, free_port, wait_until};

use crate::hooks::{BOUND, hooked, hooked_with, plugin_config, wait_for_mode};
use crate::no_feed::assert_seen_within;

/// With row 1 cached, and the plug-in connected through the proxy.
fn hooked_through_proxy() -> Rig {
    let mut rig = hooked("", "t");
    rig.proxy.retarget(rig.redis.port);
    let config = format!("servers = ['redis://127.0.0.1:{}']\ntimeout_ms = 500", rig.proxy.port);
    rig.server().configure_plugin(&config);
    cache_row(&mut rig);
    rig
}

fn cache_row(rig: &mut Rig) {
    wait_until("the row is cached under hooks", || {
        rig.client.try_run("MYCACHE.GET t 1 FRESH").is_ok() && rig.client.number("TTL mycache:t:{1}") > 3000
    });
}

fn assert_shows(rig: &mut Rig, v: i64) {
    assert_seen_within(BOUND, || {
        rig.client.try_run("MYCACHE.GET t 1 FIELDS 1 v").map_or(true, |row| testbed::text(&row) == format!("v {v}"))
    });
    wait_for_mode(rig, "hooks", "");
    wait_until("reads succeed", || rig.client.try_run("MYCACHE.GET t 1").is_ok());
    assert_eq!(rig.client.v("t 1"), Some(v));
}

#[test]
fn with_redis_frozen_writes_commit_and_only_the_first_waits() {
    let mut rig = hooked_through_proxy();
    rig.redis.signal("STOP");
    // If each of these waited for the timeout, the statement limit would end it.
    let limit = if testbed::is_mariadb() { "max_statement_time = 20" } else { "max_execution_time = 20000" };
    rig.db.run(&format!("SET {limit}; UPDATE t SET v = 2"));
    assert_eq!(rig.db.value("SELECT BENCHMARK(1000, mycache_invalidate('t', 1))").as_deref(), Some("0"));
    assert_eq!(rig.db.value("SELECT mycache_invalidate('t', 1)"), None);
    rig.db.run("UPDATE t SET v = 3");
    rig.redis.signal("CONT");
    assert_shows(&mut rig, 3);
    wait_until("the losses are counted", || rig.client.stat("lost_notices") > 1000);
    assert!(rig.server().log().contains("does not answer"));
}

#[test]
fn a_lost_notice_drops_the_table_even_if_mysql_is_killed_before_it_can_say_so() {
    for is_killed in [false, true] {
        let mut rig = hooked_through_proxy();
        rig.proxy.down();
        rig.db.run("SET GLOBAL innodb_flush_log_at_trx_commit = 1; UPDATE t SET v = 2");
        if is_killed {
            rig.server().kill();
            rig.proxy.up();
            rig.server().resume();
        }
        rig.proxy.up();
        assert_shows(&mut rig, 2);
        cache_row(&mut rig);
        rig.server().connect().run("UPDATE t SET v = 3");
        assert_eq!(rig.client.v("t 1"), Some(3));
    }
}

#[test]
fn a_restarted_redis_waits_for_transactions_whose_notices_went_to_the_old_one() {
    let mut rig = hooked("", "t");
    cache_row(&mut rig);
    rig.client.run("SAVE");
    rig.db.run("BEGIN; UPDATE t SET v = 2");
    rig.redis.kill();
    rig.redis.resume();
    rig.client = rig.redis.connect();
    wait_for_mode(&mut rig, "hooks", "");
    assert_eq!(rig.client.v("t 1"), Some(1));
    rig.db.run("COMMIT");
    assert_eq!(rig.client.v("t 1"), Some(2));
}

#[test]
fn with_mysql_frozen_hits_end_at_the_bound() {
    let mut rig = hooked("", "t");
    cache_row(&mut rig);
    rig.server().signal("STOP");
    assert_seen_within(BOUND, || rig.client.try_run("MYCACHE.GET t 1").is_err());
    rig.server().signal("CONT");
    cache_row(&mut rig);
}

#[test]
fn hooks_that_stop_working_are_distrusted_within_the_bound_and_writes_go_on() {
    let mut rig = hooked("", "t");
    let trigger = rig
        .db
        .value("SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_NAME LIKE 'mycache%update'")
        .unwrap();
    let faults = [
        (format!("DROP TRIGGER {trigger}"), "missing"),
        (format!("DROP TRIGGER {trigger}; CREATE TRIGGER {trigger} AFTER UPDATE ON t FOR EACH ROW DO 0"), "outdated"),
        ("ALTER TABLE t RENAME COLUMN id TO renamed".into(), "outdated"),
        ("DROP FUNCTION mycache_hook; FLUSH TABLES".into(), "not installed"),
    ];
    for (v, (fault, reason)) in (2..).zip(faults) {
        cache_row(&mut rig);
        rig.db.run(&format!("{fault}; UPDATE t SET v = {v}"));
        assert_seen_within(BOUND, || rig.client.v("t 1") == Some(v));
        wait_for_mode(&mut rig, "none", reason);
        if reason == "not installed" {
            // As after restoring a dump: the triggers were opened while their function was missing.
            rig.db.run("DO SLEEP(0.03)");
            rig.server().pipe(&std::fs::read(testbed::workspace().join("udf/install.sql")).unwrap()).unwrap();
            wait_for_mode(&mut rig, "none", "older than the plug-in");
        }
        rig.run_hooks_script("t");
    }
    cache_row(&mut rig);
}

#[test]
fn hooks_that_reach_another_redis_are_not_trusted_and_a_dead_server_does_not_spoil_the_rest() {
    let mut rig = hooked("", "t");
    cache_row(&mut rig);
    let elsewhere = Redis::start("");
    rig.server().configure_plugin(&format!("servers = ['redis://127.0.0.1:{}']", elsewhere.port));
    rig.db.run("UPDATE t SET v = 2");
    assert_seen_within(BOUND, || rig.client.v("t 1") == Some(2));
    wait_for_mode(&mut rig, "none", "does not reach this Redis");

    let config = plugin_config(&rig).replace("['", &format!("['redis://127.0.0.1:{}', '", free_port()));
    rig.server().configure_plugin(&config);
    cache_row(&mut rig);
    rig.write("INSERT INTO t VALUES (2, 2)");
    assert_eq!((rig.client.hit("t 1"), rig.client.stat("lost_notices")), (Some(2), 0));
}

#[test]
fn the_hooks_feed_ignores_the_binlog_and_needs_the_trigger_grant() {
    let mut rig = hooked_with(Setup { config: "mycache.feed hooks", mysqld: Some(&[]), ..Setup::default() }, "t");
    cache_row(&mut rig);
    rig.db.run("SET sql_log_bin = 0; UPDATE t SET v = 2");
    assert_eq!((rig.client.v("t 1"), rig.client.status("")["mode"].as_str()), (Some(2), "hooks"));
    rig.db.run("REVOKE TRIGGER ON app.* FROM cache");
    rig.db.kill_module_connections();
    wait_for_mode(&mut rig, "none", "TRIGGER grant");
}

#[test]
fn a_failing_trigger_hides_no_change() {
    let mut rig = hooked(
        "ALTER TABLE t ENGINE = MyISAM; CREATE TRIGGER mine AFTER UPDATE ON t FOR EACH ROW SIGNAL SQLSTATE '45000'",
        "t",
    );
    cache_row(&mut rig);
    rig.db.try_run("UPDATE t SET v = 2").unwrap_err();
    assert_eq!(rig.client.v("t 1"), Some(2));

    // Ours fail when their definer may not read the key.
    rig.db.run("DROP TRIGGER mine; CREATE USER blind; GRANT TRIGGER ON app.* TO blind");
    let script = rig.client.text("MYCACHE.HOOKS t").replace("CREATE TRIGGER", "CREATE DEFINER = blind TRIGGER");
    rig.server().pipe(script.as_bytes()).unwrap();
    rig.client.run("MYCACHE.SYNC");
    cache_row(&mut rig);
    rig.db.run("UPDATE t SET v = 3");
    assert_eq!(rig.client.v("t 1"), Some(3));
}

#[test]
fn with_a_manual_feed_a_lost_notice_also_covers_tables_not_read_yet() {
    let mut rig =
        Setup { config: "mycache.feed manual", mysqld: Some(&["--skip-log-bin"]), ..Setup::default() }.start();
    rig.install_plugin("timeout_ms = 5000");
    rig.redis.kill();
    rig.db.run("BEGIN; UPDATE t SET v = 2; DO mycache_invalidate('t', 1)");
    rig.redis.resume();
    rig.client = rig.redis.connect();
    wait_until("the loss is reported", || rig.client.stat("lost_notices") == 1);
    assert_eq!(rig.client.v("t 1"), Some(1));
    rig.db.run("COMMIT");
    assert_eq!(rig.client.v("t 1"), Some(2));
}
