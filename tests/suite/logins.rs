//! A login that keeps failing never gets the host blocked, and works again once its cause is put right.

use std::time::{Duration, Instant};

use testbed::{Certificates, Client, Database, Mysqld, PASSWORD, Proxy, Redis, Rig, is_mariadb, wait_until};

/// A module whose connections reach the server from a host whose errors the server counts.
struct Remote {
    client: Client,
    db: Database,
    redis: Redis,
    proxy: Proxy,
    server: Mysqld,
}

impl Remote {
    fn start(options: &[&str]) -> Self {
        let server = Mysqld::start(&[options, &["--performance-schema=ON"]].concat());
        let (db, proxy, redis) = (Rig::prepare(&server), Proxy::start(server.port), Redis::start(""));
        proxy.come_from_another_host();
        Self { client: redis.connect(), db, redis, proxy, server }
    }

    fn without_tls() -> Self {
        Self::start(if is_mariadb() { &["--skip-ssl"] } else { &["--tls-version="] })
    }

    fn with_tls(certificates: &Certificates) -> Self {
        Self::start(&certificates.mysqld_options().each_ref().map(String::as_str))
    }

    fn configure(&mut self, password: &str, settings: &str) {
        let url = Rig::url_of(self.proxy.port).replace(PASSWORD, password);
        self.client.run(format!("CONFIG SET mycache.url {url} {settings}").trim());
    }

    /// What the server compares with `max_connect_errors`.
    fn counted(&mut self) -> u64 {
        let sql = "SELECT COALESCE(SUM(SUM_CONNECT_ERRORS), 0) FROM performance_schema.host_cache";
        self.db.value(sql).unwrap().parse().unwrap()
    }

    /// Keeps reading and restarting the source until five more connections have come, which must take their pauses.
    #[track_caller]
    fn assert_backs_off(&mut self) {
        let (began, before, mut round) = (Instant::now(), self.proxy.accepted(), 0);
        wait_until("five connections have come", || {
            round += 1;
            self.client.refused("MYSQLDOWN", "MYCACHE.GET t 1 FRESH");
            if round % 20 == 0 {
                self.client.run(&format!("CONFIG SET mycache.tables t,t{round}"));
            }
            self.proxy.accepted() >= before + 5
        });
        assert!(began.elapsed() > Duration::from_millis(1500), "{:?}", began.elapsed());
    }

    fn wait_for_service(&mut self) {
        wait_until("the module is well", || self.client.status("")["health"] == "ok");
        assert_eq!(self.client.v("t 1"), Some(1));
    }
}

#[test]
fn a_wrong_password_asks_a_server_without_tls_for_it_once_and_is_corrected_at_once() {
    let mut remote = Remote::without_tls();
    let file = remote.redis.path("password");
    std::fs::write(&file, "mistyped").unwrap();
    let began = Instant::now();
    remote.configure("unused", &format!("mycache.tls preferred mycache.password-file {}", file.display()));
    remote.assert_backs_off();
    assert!((1..=1 + began.elapsed().as_secs() / 5).contains(&remote.counted()), "{}", remote.counted());
    std::fs::write(&file, PASSWORD).unwrap();
    assert_eq!(remote.client.v("t 1"), Some(1));

    remote.configure("mistyped", "");
    remote.client.try_parts(&["CONFIG", "SET", "mycache.password-file", ""]).unwrap();
    remote.client.refused("MYSQLDOWN", "MYCACHE.GET t 1 FRESH");
    remote.db.run("ALTER USER cache IDENTIFIED BY 'mistyped'");
    remote.wait_for_service();
}

/// A server answers for an unknown account with a login method of its own choosing.
#[test]
fn a_wrong_account_or_database_that_is_retried_often_is_not_counted() {
    let mut remote = Remote::without_tls();
    let good = Rig::url_of(remote.proxy.port);
    let accounts = (0..8).map(|number| good.replace("cache:", &format!("unknown{number}:")));
    for url in accounts.chain([good.replace("/app", "/unknown")]) {
        remote.client.run(&format!("CONFIG SET mycache.url {url}"));
        let error = remote.client.refused("MYSQLDOWN", "MYCACHE.GET t 1");
        if error.contains("does not support") {
            // That pause grows without limit. A login resets the server's count for the next round.
            remote.configure(PASSWORD, "");
            remote.wait_for_service();
        } else {
            assert!(error.contains("Access denied") || error.contains("is not loaded"), "{error}");
            assert_eq!(remote.counted(), 0, "{error}");
        }
    }
}

#[test]
fn required_tls_and_an_impatient_operator_leave_a_server_without_tls_open() {
    let mut remote = Remote::without_tls();
    remote.configure(PASSWORD, "mycache.tls required");
    remote.assert_backs_off();
    remote.client.run("CONFIG SET mycache.feed manual");
    for _ in 0..120 {
        assert!(remote.client.text("MYCACHE.DOCTOR").contains("mycache.tls"));
    }
    assert!((20..40).contains(&remote.counted()), "{}", remote.counted());
    remote.client.run("CONFIG SET mycache.tls preferred");
    assert_eq!(remote.client.v("t 1"), Some(1));
}

#[test]
fn each_failure_of_a_certificate_backs_off_and_a_corrected_file_works_at_once() {
    let (certificates, others) = (Certificates::make(), Certificates::make());
    let mut remote = Remote::with_tls(&certificates);
    let own = |name: &str| remote.redis.path(name).display().to_string();
    let (ca, cert, key) = (own("own-ca.pem"), own("own.pem"), own("own.key"));
    let install = |files: [String; 3]| {
        for (from, to) in files.iter().zip([&ca, &cert, &key]) {
            std::fs::copy(from, to).unwrap();
        }
    };
    let good = ["ca.pem", "client.pem", "client.key"].map(|name| certificates.path(name));
    install(good.clone());
    remote.configure(PASSWORD, &format!("mycache.tls-ca {ca} mycache.tls-cert {cert} mycache.tls-key {key}"));
    remote.db.run("ALTER USER cache REQUIRE X509");
    for bad in [
        [others.path("ca.pem"), good[1].clone(), good[2].clone()],
        [good[0].clone(), others.path("client.pem"), others.path("client.key")],
        [good[0].clone(), good[1].clone(), good[1].clone()],
    ] {
        remote.wait_for_service();
        // With no URL, nothing reads the files while they are half written.
        remote.client.try_parts(&["CONFIG", "SET", "mycache.url", ""]).unwrap();
        install(bad);
        remote.configure(PASSWORD, "");
        remote.client.refused("MYSQLDOWN", "MYCACHE.GET t 1 FRESH");
        remote.assert_backs_off();
        install(good.clone());
        assert_eq!(remote.client.v("t 1 FRESH"), Some(1));
    }
}

#[test]
fn a_certificate_that_is_corrected_on_the_server_is_found() {
    let (served, trusted) = (Certificates::make(), Certificates::make());
    let mut remote = Remote::with_tls(&served);
    remote.configure(PASSWORD, &format!("mycache.tls-ca {}", trusted.path("ca.pem")));
    remote.assert_backs_off();
    for name in ["ca.pem", "server.pem", "server.key"] {
        std::fs::copy(trusted.path(name), served.path(name)).unwrap();
    }
    remote.db.run(if is_mariadb() { "FLUSH SSL" } else { "ALTER INSTANCE RELOAD TLS" });
    remote.wait_for_service();
}

#[test]
fn a_server_that_gains_tls_and_demands_it_is_asked_again() {
    let (mut remote, certificates) = (Remote::without_tls(), Certificates::make());
    remote.configure(PASSWORD, "mycache.tls preferred");
    remote.wait_for_service();
    let mut secure = Remote::with_tls(&certificates);
    secure.db.run("ALTER USER cache REQUIRE SSL; UPDATE t SET v = 2");
    remote.proxy.retarget(secure.server.port);
    remote.server.stop();
    wait_until("the new server is read", || {
        remote.client.try_run("MYCACHE.GET t 1 FIELDS 1 v").is_ok_and(|row| testbed::text(&row) == "v 2")
    });
}

#[test]
fn a_server_that_stays_frozen_is_not_left_a_pile_of_handshakes() {
    let mut remote = Remote::start(&[]);
    remote.configure(PASSWORD, "mycache.feed manual mycache.timeout-ms 100 mycache.max-stale-ms 100");
    // On a busy machine, loading the table can take longer than that.
    let row = testbed::eventually("a read works", || remote.client.try_run("MYCACHE.GET t 1").ok());
    assert_eq!(testbed::text(&row), "id 1 v 1");
    wait_until("the module is well", || remote.client.status("")["health"] == "ok");
    remote.server.signal("STOP");
    let before = remote.proxy.accepted();
    // The pauses between connections grow past any that the pool and the monitor make by themselves.
    let mut last = (before, Instant::now());
    wait_until("an attempt waits for the server", || {
        remote.client.try_run("MYCACHE.GET t 2 FRESH").unwrap_err();
        if remote.proxy.accepted() > last.0 {
            last = (remote.proxy.accepted(), Instant::now());
        }
        last.0 >= before + 20 && last.1.elapsed() > Duration::from_secs(2)
    });
    assert!(last.0 - before < 45, "{}", last.0 - before);
    remote.server.signal("CONT");
    remote.client.run("CONFIG SET mycache.timeout-ms 1500 mycache.max-stale-ms 5000");
    remote.wait_for_service();
}
