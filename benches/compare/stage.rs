//! The servers and the table that every group uses.

use testbed::{Certificates, Database, Rig, Setup};

use crate::subject::{Application, Subject};
use crate::wire::Wire;

pub const ROWS: u64 = 1_000_000;
pub const COLUMNS: usize = 12;

const TABLE: &str = "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(40), email VARCHAR(80), age INT, \
    balance DECIMAL(12, 2), score BIGINT, country CHAR(2), is_active TINYINT, bio VARCHAR(200), created DATETIME, \
    updated DATETIME, visits INT); \
    INSERT INTO users SELECT id, CONCAT('user ', id), CONCAT('user', id, '@example.com'), 18 + id % 60, id / 7, id * 31, \
    'NZ', id % 2, LEFT(CONCAT(HEX(id * 2654435761), ' writes a line or two about themselves here'), 60), \
    '2024-01-02 03:04:05', '2025-06-07 08:09:10', 0 FROM t";

pub struct Stage {
    pub rig: Rig,
    /// Where both sides reach MySQL.
    mysql_port: u16,
    _certificates: Certificates,
}

impl Stage {
    pub fn start() -> Self {
        let sql = format!("SET sql_log_bin = 0; {}; {TABLE}; SET sql_log_bin = 1", Rig::rows_up_to(ROWS));
        let certificates = Certificates::make();
        let own = ["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=512M", "--max-connections=500"];
        let tls = certificates.mysqld_options();
        let options: Vec<&str> = own.into_iter().chain(tls.iter().map(String::as_str)).collect();
        let mut rig =
            Setup { sql: &sql, mysqld: Some(&options), config: "mycache.verify-rate 100", ..Setup::default() }.start();
        let (server, redis) = (rig.db.value("SELECT @@version").unwrap(), rig.client.info("server", "redis_version"));
        println!("{server}, Redis {redis}, {} cores\n", std::thread::available_parallelism().unwrap());
        Self { mysql_port: rig.server().port, rig, _certificates: certificates }
    }

    pub fn applications(&self, count: usize, subject: Subject, rows_per_call: usize) -> Vec<Application> {
        let connect = || Database::try_connect(self.mysql_port, Some("app")).unwrap().0;
        (0..count).map(|_| Application::new(self.wire(), connect(), subject, rows_per_call)).collect()
    }

    pub fn reach_mysql_at(&mut self, port: u16, tls: &str) {
        self.mysql_port = port;
        self.rig.client.run(&format!("CONFIG SET mycache.url {} mycache.tls {tls}", Rig::url_of(port)));
    }

    pub fn used_memory(&mut self) -> f64 {
        self.rig.client.info("memory", "used_memory").parse().unwrap()
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(self.rig.redis.port)
    }

    pub fn use_catalog(&mut self, text: &str) {
        let path = self.rig.redis.path("catalog.toml");
        std::fs::write(&path, text).unwrap();
        self.rig.client.run(&format!("CONFIG SET mycache.catalog {}", path.display()));
        self.rig.client.run("MYCACHE.RELOAD");
    }

    /// Empties Redis, leaving the table's definition loaded.
    pub fn empty(&mut self) {
        for line in ["FLUSHALL SYNC", "MYCACHE.SYNC", "MYCACHE.STATUS users"] {
            self.rig.client.run(line);
        }
    }

    /// Leaves exactly the first `rows` rows cached. Gives the memory that Redis then uses.
    pub fn cache(&mut self, subject: Subject, rows: u64) -> f64 {
        self.empty();
        let mut wire = self.wire();
        for rows in (1..=rows).collect::<Vec<_>>().chunks(if subject.rows < 10_000 { 10 } else { 1000 }) {
            wire.push(&subject.call("MYCACHE.MGET", rows, &[]));
            wire.exchange(1);
        }
        assert_eq!(self.rig.client.entries(), rows as i64);
        self.used_memory()
    }

    /// The CPU seconds that Redis has used.
    pub fn redis_cpu(&mut self) -> f64 {
        ["used_cpu_sys", "used_cpu_user"]
            .iter()
            .map(|name| self.rig.client.info("cpu", name).parse::<f64>().unwrap())
            .sum()
    }
}
