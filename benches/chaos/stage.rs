//! The servers, their tables and the application's keys.

use std::path::{Path, PathBuf};
use std::time::Duration;

use testbed::{Client, Database, Proxy, Rig, Setup, is_mariadb, wait_until, workspace};

use crate::gauges::Gauges;

/// The tables that have a ledger. Each has `ROWS` rows, from id 0, in pages of `PAGE`.
pub const TABLES: [&str; 7] = ["items", "accounts", "counters", "locked", "reports", "mirrored", "hooked"];
pub const ROWS: usize = 500;
pub const PAGE: usize = 10;
/// `counters` has this many rows more, for the writes that MySQL rejects.
pub const REJECTING_ROWS: usize = 100;
pub const LARGE_ROW_BYTES: usize = 1_000_000;
pub const MAX_STALE: Duration = Duration::from_secs(2);

const LARGE_ROWS: usize = 150;
const MAXMEMORY: u64 = 64 << 20;
const APPLICATION_KEYS: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Ports {
    pub redis: u16,
    pub mysql: u16,
}

pub struct Stage {
    rig: Rig,
    gauges: Gauges,
}

impl Stage {
    pub fn start() -> Self {
        // Without fsync the AOF is still written before each reply, so killing Redis loses nothing.
        let config = format!(
            "appendonly yes\nappendfsync no\nmaxmemory {MAXMEMORY}\nmaxmemory-policy volatile-lru\nmycache.max-stale-ms {}",
            MAX_STALE.as_millis()
        );
        let options: &[&str] = &["--max-connections=300", "--innodb-lock-wait-timeout=10"];
        let mut rig = Setup { sql: &schema(), config: &config, mysqld: Some(options), is_proxied: true }.start();
        let plugin = format!("servers = ['redis://127.0.0.1:{}']\ntimeout_ms = 10000", rig.redis.port);
        rig.server().configure_plugin(&plugin);
        rig.run_hooks_script("hooked");

        let catalog = rig.redis.path("catalog.toml");
        std::fs::copy(workspace().join("benches/chaos/catalog.toml"), &catalog).unwrap();
        let setting = format!("mycache.catalog {}", catalog.display());
        rig.redis.add_config(&setting);
        rig.client.run(&format!("CONFIG SET {setting}"));
        rig.client.run("MYCACHE.RELOAD");
        wait_until("the hooks work", || rig.client.status("hooked")["mode"] == "hooks");
        rig.client.store_application_keys(APPLICATION_KEYS);
        Self { rig, gauges: Gauges::default() }
    }

    pub fn describe(&mut self) -> String {
        let (mut redis, ports) = (self.redis(), self.ports());
        let valkey = redis.info("server", "valkey_version");
        let redis = match valkey.is_empty() {
            true => format!("Redis {}", redis.info("server", "redis_version")),
            false => format!("Valkey {valkey}"),
        };
        let mysql = if is_mariadb() { "MariaDB" } else { "MySQL" };
        let version = self.mysql().value("SELECT SUBSTRING_INDEX(@@version, '-', 1)").unwrap();
        format!("{mysql} {version} on port {}, {redis} on port {}", ports.mysql, ports.redis)
    }

    pub fn ports(&mut self) -> Ports {
        Ports { redis: self.rig.redis.port, mysql: self.rig.server().port }
    }

    pub fn redis(&self) -> Client {
        self.rig.redis.connect()
    }

    pub fn mysql(&mut self) -> Database {
        self.rig.server().connect()
    }

    /// Between the module and MySQL.
    pub fn proxy(&self) -> &Proxy {
        &self.rig.proxy
    }

    pub fn kill_redis(&mut self, down_for: Duration) {
        self.gauges.add(&mut self.redis());
        self.rig.redis.kill();
        std::thread::sleep(down_for);
        self.rig.redis.resume();
    }

    pub fn kill_mysql(&mut self, down_for: Duration) {
        self.rig.server().kill();
        std::thread::sleep(down_for);
        self.rig.server().resume();
    }

    pub fn pause_redis(&self, length: Duration) {
        self.rig.redis.signal("STOP");
        std::thread::sleep(length);
        self.rig.redis.signal("CONT");
    }

    pub fn pause_mysql(&mut self, length: Duration) {
        self.rig.server().signal("STOP");
        std::thread::sleep(length);
        self.rig.server().signal("CONT");
    }

    /// Adds what the last Redis process has counted. The reads of the final checks should come after this.
    pub fn end_measuring(&mut self) {
        self.gauges.add(&mut self.redis());
    }

    pub fn figures(&self) -> String {
        let lost = APPLICATION_KEYS - self.redis().application_keys(APPLICATION_KEYS);
        format!("Application keys lost: {lost} of {APPLICATION_KEYS}\n{}", self.gauges.report(MAXMEMORY))
    }

    /// Copies Redis's log to a place that outlasts the run.
    pub fn keep_log(&self, seed: u64) -> PathBuf {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{seed}-{}.log", self.rig.redis.port));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, self.rig.redis.log()).unwrap();
        path
    }
}

fn schema() -> String {
    let mut sql = vec![Rig::rows_up_to((ROWS + REJECTING_ROWS) as u64)];
    for table in TABLES {
        let rows = if table == "counters" { ROWS + REJECTING_ROWS } else { ROWS };
        sql.push(format!(
            "CREATE TABLE {table} (id INT PRIMARY KEY, v BIGINT NOT NULL, page INT, code INT, KEY (page), UNIQUE (code)); \
             INSERT INTO {table} SELECT id - 1, 0, (id - 1) DIV {PAGE}, id - 1 FROM t WHERE id <= {rows}"
        ));
    }
    sql.push(format!(
        "CREATE TABLE large (id INT PRIMARY KEY, body MEDIUMBLOB); SET sql_log_bin = 0; \
         INSERT INTO large SELECT id, REPEAT(CHAR(id), {LARGE_ROW_BYTES}) FROM t WHERE id <= {LARGE_ROWS}; SET sql_log_bin = 1; \
         CREATE FUNCTION nap(seconds DOUBLE) RETURNS INT NO SQL RETURN SLEEP(seconds); CREATE USER visitor; \
         GRANT INSERT, UPDATE, DELETE, CREATE, EXECUTE, TRIGGER ON app.* TO cache; GRANT PROCESS ON *.* TO cache"
    ));
    sql.join("; ")
}
