//! Settings that change under load, with no failed read.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testbed::{PASSWORD, Rig, Setup};

use crate::catalog::use_catalog;
use crate::stress::StopOnDrop;

#[test]
fn the_password_the_url_the_pool_and_the_bypass_change_with_no_failed_read() {
    let mut rig = Setup { config: "mycache.timeout-ms 20000", ..Setup::default() }.start();
    let (file, is_over) = (rig.redis.path("password"), &AtomicBool::new(false));
    let (direct, proxied) = (rig.server().port, rig.proxy.port);
    std::fs::write(&file, PASSWORD).unwrap();
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(is_over);
        for arguments in ["t 1", "t 1 FRESH"] {
            let mut reader = rig.redis.connect();
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    assert_eq!(reader.v(arguments), Some(1));
                }
            });
        }
        let change = |rig: &mut Rig, settings: &str| {
            rig.client.run(&format!("CONFIG SET {settings}"));
            ["GET t 1 FRESH", "SYNC"].iter().for_each(|line| _ = rig.client.run(&format!("MYCACHE.{line}")));
        };
        change(
            &mut rig,
            &format!("mycache.url mysql://cache@127.0.0.1:{direct}/app mycache.password-file {}", file.display()),
        );
        // With one connection, which is open, no read needs the password between the two steps.
        change(&mut rig, "mycache.pool-size 1");
        rig.db.run("ALTER USER cache IDENTIFIED BY 'another'");
        std::fs::write(&file, "another\n").unwrap();
        rig.client.run("MYCACHE.RELOAD");
        for settings in [
            "mycache.pool-size 4",
            &format!("mycache.url mysql://cache@127.0.0.1:{proxied}/app"),
            "mycache.bypass *",
            "mycache.bypass none",
        ] {
            change(&mut rig, settings);
        }
    });
}

#[test]
fn a_new_url_for_the_same_server_keeps_the_cache() {
    let mut rig = Rig::new("");
    ["MYCACHE.GET t 1", "MYCACHE.SYNC", "PING"].iter().for_each(|line| _ = rig.client.run(line));
    rig.client.run(&format!("CONFIG SET mycache.url {}", Rig::url_of(rig.proxy.port)));
    rig.client.run("MYCACHE.SYNC");
    assert_eq!(rig.client.hit("t 1"), Some(1));
}

#[test]
fn a_bypassed_table_and_its_queries_are_read_from_mysql_and_others_stay_cached() {
    let mut rig = Rig::manual("CREATE TABLE u SELECT * FROM t; ALTER TABLE u ADD PRIMARY KEY (id)");
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT v FROM t'\nmax_stale_ms = 600000");
    ["GET t 1", "GET u 1", "QUERY q"].iter().for_each(|line| _ = rig.client.run(&format!("MYCACHE.{line}")));
    rig.client.run("CONFIG SET mycache.bypass t");
    for v in 2..4 {
        rig.db.run(&format!("UPDATE t SET v = {v}"));
        assert_eq!(
            (rig.client.v("t 1"), rig.client.text("MYCACHE.QUERY q"), rig.client.hit("u 1")),
            (Some(v), format!("v {v}"), Some(1))
        );
    }
    rig.db.run("UPDATE t SET v = 9");
    rig.client.try_parts(&["CONFIG", "SET", "mycache.bypass", ""]).unwrap();
    assert_eq!((rig.client.v("t 1"), rig.client.hit("t 1")), (Some(9), Some(9)));
}
