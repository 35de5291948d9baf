//! Queries that take about as long as their callers wait, or longer.

use testbed::{Rig, Setup, text, wait_until};

use crate::catalog::{try_catalog, use_catalog};

#[test]
fn a_query_with_its_own_time_limit_goes_on_after_its_caller_so_that_a_retry_hits() {
    let mut rig = Setup { config: "mycache.timeout-ms 500", ..Setup::default() }.start();
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT v FROM t WHERE id = ?'\ntimeout_ms = 600000");
    wait_until("the query runs", || rig.client.try_run("MYCACHE.QUERY q 0").is_ok());
    let mut locker = rig.server().connect();
    locker.run("LOCK TABLES app.t WRITE");
    // More results than one query may have out, and for longer than the usual sockets wait.
    (1..=6).for_each(|id| _ = rig.client.refused("MYSQLTIMEOUT", &format!("MYCACHE.QUERY q {id}")));
    drop(locker);
    wait_until("all are stored", || (1..=6).all(|id| rig.client.exists(&format!("mycache:@query:q:{{{id}}}"))));
    let misses = rig.client.stat("misses");
    assert_eq!((rig.client.text("MYCACHE.QUERY q 1"), rig.client.stat("misses")), ("v 1".into(), misses));
    assert_eq!(rig.client.stat("query_errors"), 0);
}

#[test]
fn mysql_stops_a_query_at_its_own_time_limit_and_other_reads_keep_theirs() {
    let mut rig = Setup { config: "mycache.timeout-ms 600000", ..Setup::default() }.start();
    let error = try_catalog(&mut rig, "[query.q]\nsql = 'SELECT 1'\ntimeout_ms = 0").unwrap_err();
    assert!(error.contains("line 3: timeout_ms must be from 10 to 3600000"), "{error}");
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT v FROM t WHERE id = ?'\ntimeout_ms = 500");
    wait_until("the query runs", || rig.client.try_run("MYCACHE.QUERY q 0").is_ok());
    rig.client.v("t 0");
    let (mut locker, mut reader) = (rig.server().connect(), rig.redis.connect());
    locker.run("LOCK TABLES app.t WRITE");
    reader.send("MYCACHE.GET t 1");
    (0..2).for_each(|_| _ = rig.client.refused("MYSQLTIMEOUT", "MYCACHE.QUERY q 1"));
    drop(locker);
    assert_eq!(text(&reader.receive().unwrap()), "id 1 v 1");
}

#[test]
fn a_late_caller_over_a_changed_table_does_not_wait_for_two_runs_in_a_row() {
    let mut rig = Setup { config: "mycache.timeout-ms 6000", is_proxied: true, ..Setup::default() }.start();
    use_catalog(&mut rig, "[query.q]\nsql = 'SELECT SUM(v) AS total FROM t WHERE v > ?'");
    wait_until("the query is loaded", || rig.client.try_run("MYCACHE.STATUS q").is_ok());
    let mut early = rig.redis.connect();
    rig.proxy.hold_reply_to("AS total");
    early.send("MYCACHE.QUERY q 0");
    rig.proxy.wait_for_held_reply();
    rig.write("UPDATE t SET v = 2");
    assert_eq!(rig.client.text("MYCACHE.QUERY q 0"), "total 2");
    rig.proxy.release();
    assert_eq!(text(&early.receive().unwrap()), "total 1");
    assert_eq!((rig.client.text("MYCACHE.QUERY q 0"), rig.client.stat("queries")), ("total 2".into(), 2));
}

#[test]
fn a_slow_timed_result_that_is_being_read_is_renewed_before_it_ends() {
    let mut rig = Rig::new("");
    let sql = "SELECT v, SLEEP(2) AS slept FROM t";
    use_catalog(&mut rig, &format!("[query.q]\nsql = '{sql}'\nmax_stale_ms = 6000\ntimeout_ms = 60000"));
    wait_until("a retry hits", || rig.client.try_run("MYCACHE.QUERY q").is_ok());
    let misses = rig.client.stat("misses");
    for v in [2, 3] {
        rig.db.run(&format!("UPDATE t SET v = {v}"));
        wait_until("it is renewed", || rig.client.text("MYCACHE.QUERY q") == format!("v {v} slept 0"));
    }
    assert_eq!(rig.client.stat("misses"), misses);
}
