//! The plug-in's own functions and config file, and that nothing an SQL account does can hurt mysqld.

use testbed::{Certificates, Redis, Rig, Setup, free_port, wait_until, workspace};

const FUNCTIONS: [&str; 6] =
    ["mycache_hook", "mycache_invalidate", "redis_hset", "redis_set", "redis_del", "redis_get"];

fn with_plugin(prefixes: &str) -> Rig {
    let mut rig = Setup { mysqld: Some(&["--skip-log-bin", "--max-allowed-packet=64M"]), ..Setup::default() }.start();
    rig.install_plugin(&format!("key_prefixes = [{prefixes}]\ntimeout_ms = 5000"));
    rig
}

#[track_caller]
fn sql_error(rig: &mut Rig, sql: &str) -> String {
    rig.db.try_run(sql).expect_err(sql).to_string()
}

fn run_example(rig: &mut Rig, name: &str) {
    let example = std::fs::read_to_string(workspace().join("examples").join(name)).unwrap();
    rig.server().pipe(format!("USE app;\n{example}").as_bytes()).unwrap();
}

#[test]
fn the_student_example_fills_a_hash() {
    let mut rig = with_plugin("'stu_'");
    run_example(&mut rig, "student_hash.sql");
    rig.db.run("INSERT INTO Student VALUES (7, 'Zoë', 20, NULL, 'CS')");
    assert_eq!(rig.client.text("HGETALL stu_7"), "Sid 7 Sname Zoë Sage 20 Sdept CS");
}

#[test]
fn the_account_example_keeps_a_string_built_from_a_join() {
    let mut rig = with_plugin("'imp:'");
    run_example(&mut rig, "account_string.sql");
    for (change, expected) in [
        (
            "INSERT INTO team VALUES (1, 'red'); INSERT INTO account VALUES ('a', 'a@example.com', 1)",
            "a@example.com|red ",
        ),
        ("UPDATE account SET team_id = NULL", "a@example.com "),
        ("UPDATE account SET username = 'b'", " a@example.com"),
        ("DELETE FROM account", " "),
    ] {
        rig.db.run(change);
        assert_eq!(rig.client.text("MGET imp:a imp:b"), expected);
    }
}

#[test]
fn the_functions_write_read_and_delete() {
    let mut rig = with_plugin("'k'");
    let mut value = |call: &str| rig.db.value(&format!("SELECT {call}"));
    for call in [
        "redis_set('k1', 1.50, 100)",
        "redis_set('k2', '')",
        "redis_set('k3', x'610062')",
        "redis_hset('kh', 'a', 1, 'b', 2)",
        "redis_hset('kh', 'a', NULL, 'c', 3)",
    ] {
        assert_eq!(value(call).as_deref(), Some("0"), "{call}");
    }
    assert_eq!(
        ["k1", "k2", "k3", "k4"].map(|key| value(&format!("redis_get('{key}')"))),
        [Some("1.50".into()), Some("".into()), Some("a\0b".into()), None]
    );
    assert_eq!(value("redis_hset('k1', 'not a', 'hash')"), None);
    value("redis_set('k2', NULL), redis_del('k3'), redis_set('kbig', REPEAT('x', 16777216))");
    assert_eq!(value("LENGTH(redis_get('kbig'))").as_deref(), Some("16777216"));
    assert_eq!((rig.client.text("HGETALL kh").as_str(), rig.client.number("EXISTS k2 k3")), ("b 2 c 3", 0));
    assert!((90..=100).contains(&rig.client.number("TTL k1")));
}

#[test]
fn an_sql_account_can_touch_only_listed_keys_and_never_the_modules() {
    let mut rig = with_plugin("'k'");
    for call in ["redis_set('x', 1)", "redis_get(CONCAT('x', id)) FROM t", "redis_hset('', 1, 1)", "redis_del('%s%n')"]
    {
        assert!(sql_error(&mut rig, &format!("SELECT {call}")).contains("key_prefixes"), "{call}");
    }
    rig.install_plugin("key_prefixes = ['']\ntimeout_ms = 5000");
    rig.db.run("DO redis_del('k')");
    rig.client.run("CONFIG SET mycache.prefix rows");
    rig.client.v("t 1");
    for call in ["redis_hset('rows:t:{1}', 'v', 9)", "redis_get('rows:t:{1}')", "redis_del('mycache:t:{1}')"] {
        assert!(sql_error(&mut rig, &format!("SELECT {call}")).contains("module's own"), "{call}");
    }
    assert_eq!(rig.client.v("t 1"), Some(1));
}

#[test]
fn wrong_usage_is_an_sql_error_and_no_argument_crashes_mysqld() {
    let mut rig = with_plugin("''");
    for (call, message) in [
        ("redis_get()", "usage"),
        ("redis_hset('k', 'f')", "usage"),
        ("redis_hset('k', 'f', 1, 'g')", "usage"),
        ("redis_set('k', 1, 2, 3)", "usage"),
        ("mycache_invalidate('t')", "usage"),
        ("mycache_invalidate('t', NULL)", "NULL"),
        ("redis_del(NULL)", "NULL"),
        ("redis_set('k', 1, 'soon')", "seconds"),
    ] {
        assert!(sql_error(&mut rig, &format!("SELECT {call}")).contains(message), "{call}");
    }
    let values = [
        "NULL",
        "''",
        "'t'",
        "'update'",
        "'probe'",
        "-1",
        "1e300",
        "0.5",
        "NOW()",
        "x'00ff'",
        "POINT(1, 1)",
        "v",
        "REPEAT('x', 16777216)",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let arguments: Vec<&str> = (0..rng.usize(..7)).map(|_| values[rng.usize(..values.len() * 8 - 7) / 8]).collect();
        let outcome = rig.db.try_run(&format!("SELECT {}({}) FROM t", FUNCTIONS[rng.usize(..6)], arguments.join(", ")));
        assert!(matches!(outcome, Ok(()) | Err(mysql::Error::MySqlError(_))), "{outcome:?}");
    }
    assert!(!rig.server().log().contains("panicked"));
}

#[test]
fn wrong_declarations_drop_function_and_shutdown_are_clean() {
    let mut rig = with_plugin("'k'");
    let drop_all = FUNCTIONS.map(|name| format!("DROP FUNCTION {name}")).join("; ");
    for kind in ["STRING", "REAL", "DECIMAL", "INTEGER"] {
        rig.db.run(&drop_all);
        FUNCTIONS
            .iter()
            .for_each(|name| rig.db.run(&format!("CREATE FUNCTION {name} RETURNS {kind} SONAME 'libmycache_udf.so'")));
        rig.db.run(&format!("SELECT redis_set('k', '{kind}'), redis_hset('kh', 1, 2), redis_get('k'), redis_get('k2'), redis_del('kh'), mycache_invalidate('t', 1)"));
        assert_eq!(rig.client.text("GET k"), kind);
    }
    // With the thread that reconnects still running.
    rig.server().configure_plugin(&format!("servers = ['redis://127.0.0.1:{}']", free_port()));
    rig.db.run(&format!("SELECT mycache_invalidate('t', 1); {drop_all}; DO SLEEP(0.5)"));
    assert!(rig.server().stop());
}

#[test]
fn servers_can_change_while_mysql_runs_and_survive_its_restart() {
    let mut rig = with_plugin("'k'");
    let certificates = Certificates::make();
    let (dir, tls_port) = (certificates.path(""), free_port());
    let second = Redis::without_module(&format!(
        "unixsocket {dir}/sock\nuser app on >pw +@all ~k*\ntls-port {tls_port}\ntls-ca-cert-file {dir}/ca.pem\n\
         tls-cert-file {dir}/server.pem\ntls-key-file {dir}/server.key"
    ));
    let tls = format!("tls_ca = '{dir}/ca.pem'\r\ntls_cert = '{dir}/client.pem'\r\ntls_key = '{dir}/client.key'");
    for (round, url) in
        [format!("redis+unix://{dir}/sock?user=app&pass=pw"), format!("rediss://app:pw@localhost:{tls_port}")]
            .iter()
            .enumerate()
    {
        let first = rig.redis.port;
        rig.server().configure_plugin(&format!("\u{feff}servers = ['{url}', 'redis://127.0.0.1:{first}']\r\nkey_prefixes = ['k']\r\ntimeout_ms = 5000\r\n{tls}"));
        assert_eq!(rig.db.value(&format!("SELECT redis_set('k', {round})")).as_deref(), Some("0"), "{url}");
        assert_eq!([second.connect().number("GET k"), rig.client.number("GET k")], [round as i64; 2]);
    }
    let connections = rig.client.info("stats", "total_connections_received");
    rig.db.run("SELECT BENCHMARK(100, redis_set('k', 5))");
    assert_eq!(rig.client.info("stats", "total_connections_received"), connections);
    rig.server().stop();
    rig.server().resume();
    second.connect().run("SET k first");
    assert_eq!(rig.server().connect().value("SELECT redis_get('k')").as_deref(), Some("first"));
}

#[test]
fn a_mistake_in_the_file_is_logged_by_line_without_its_secrets_and_the_last_good_file_stays() {
    let mut rig = with_plugin("'k'");
    rig.db.run("DO redis_del('k')");
    for (file, logged) in [
        ("\nservers = 'redis://:hush@127.0.0.1'", "line 2"),
        ("servers = ['redis://:hush@127.0.0.1']\ntimeout = 5", "unknown field `timeout`"),
        ("servers = ['hush']", "server 1"),
        ("", "no Redis"),
    ] {
        rig.server().configure_plugin(file);
        assert_eq!(rig.db.value("SELECT redis_set('k', 1)").as_deref(), Some("0"));
        wait_until(logged, || rig.server().log().contains(logged));
    }
    assert!(!rig.server().log().contains("hush"));

    let example = std::fs::read_to_string(workspace().join("udf/mycache.toml.example")).unwrap();
    let port = rig.redis.port.to_string();
    rig.server().configure_plugin(&example.replace("6379", &port));
    assert!(sql_error(&mut rig, "SELECT redis_set('k', 1)").contains("key_prefixes"));
}

#[test]
fn during_a_write_pause_only_the_first_call_waits() {
    let mut rig = with_plugin("");
    rig.install_plugin("key_prefixes = ['k']");
    rig.client.run("CLIENT PAUSE 30000 WRITE");
    (0..20).for_each(|_| rig.db.run("DO redis_set('k', 1), SLEEP(0.02)"));
    assert_eq!(rig.server().log().matches("does not answer").count(), 1);
    rig.client.run("CLIENT UNPAUSE");
    wait_until("writes reach Redis again", || rig.db.value("SELECT redis_set('k', 2)").is_some());
}
