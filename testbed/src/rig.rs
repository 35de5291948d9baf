//! The usual arrangement: one MySQL with the database `app`, and one Redis whose module points at it.

use parking_lot::Mutex;

use crate::{Client, Database, Mysqld, Proxy, Redis, workspace};

pub const PASSWORD: &str = "s3cret-pw";

/// Servers with the usual options, between tests. Each serves one test at a time.
static IDLE: Mutex<Vec<Mysqld>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Setup<'a> {
    /// Run as root in `app` before Redis starts. `app` already has `t(id INT PRIMARY KEY, v INT)` with `(1, 1)`.
    pub sql: &'a str,
    /// Lines for redis.conf.
    pub config: &'a str,
    /// Options for a server of the test's own. A test that changes global state must have one.
    pub mysqld: Option<&'a [&'a str]>,
    /// Whether the module connects through `Rig::proxy`.
    pub is_proxied: bool,
}

pub struct Rig {
    pub client: Client,
    pub db: Database,
    pub redis: Redis,
    pub proxy: Proxy,
    server: Option<Mysqld>,
    is_shared: bool,
}

impl Setup<'_> {
    pub fn start(self) -> Rig {
        let idle = self.mysqld.is_none().then(|| IDLE.lock().pop()).flatten();
        let server = idle.unwrap_or_else(|| Mysqld::start(self.mysqld.unwrap_or_default()));
        let mut db = Rig::prepare(&server);
        if !self.sql.is_empty() {
            db.run(self.sql);
        }
        let proxy = Proxy::start(server.port);
        let url = Rig::url_of(if self.is_proxied { proxy.port } else { server.port });
        // The background sample would repair the rows that tests leave stale on purpose.
        let redis = Redis::start(&format!("mycache.url {url}\nmycache.verify-rate 0\n{}", self.config));
        Rig { client: redis.connect(), db, redis, proxy, server: Some(server), is_shared: self.mysqld.is_none() }
    }
}

impl Rig {
    /// With default settings.
    pub fn new(sql: &str) -> Self {
        Setup { sql, ..Setup::default() }.start()
    }

    /// With `feed manual`, so that only the test's own calls evict.
    pub fn manual(sql: &str) -> Self {
        Setup { sql, config: "mycache.feed manual", ..Setup::default() }.start()
    }

    /// Makes the database and the module's account afresh, with the grants that the README gives.
    pub fn prepare(server: &Mysqld) -> Database {
        let mut db = Database::try_connect(server.port, None).unwrap();
        db.run(&format!(
            "SET foreign_key_checks = 0; DROP DATABASE IF EXISTS app; DROP DATABASE IF EXISTS other; \
             SET foreign_key_checks = 1; CREATE DATABASE app; CREATE DATABASE other; USE app; \
             DROP USER IF EXISTS cache; CREATE USER cache IDENTIFIED BY '{PASSWORD}'; \
             GRANT SELECT ON app.* TO cache; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cache; \
             CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)"
        ));
        db
    }

    pub fn url_of(port: u16) -> String {
        format!("mysql://cache:{PASSWORD}@127.0.0.1:{port}/app")
    }

    pub fn server(&mut self) -> &mut Mysqld {
        self.server.as_mut().unwrap()
    }

    /// Points the plug-in at this Redis, with `config` as further lines of its file, and creates its functions.
    pub fn install_plugin(&mut self, config: &str) {
        let config = format!("servers = ['redis://127.0.0.1:{}']\n{config}", self.redis.port);
        self.server().configure_plugin(&config);
        self.server().pipe(&std::fs::read(workspace().join("udf/install.sql")).unwrap()).unwrap();
    }

    /// Runs the script that `MYCACHE.HOOKS` prints for these arguments.
    #[track_caller]
    pub fn run_hooks_script(&mut self, arguments: &str) {
        let script = self.client.text(&format!("MYCACHE.HOOKS {arguments}"));
        self.server().pipe(script.as_bytes()).unwrap();
    }

    /// SQL that fills `t` up to `count` rows, each with `v` equal to its id.
    pub fn rows_up_to(count: u64) -> String {
        let mut sql = String::from("DO 0");
        for have in std::iter::successors(Some(1), |have| Some(have * 2)).take_while(|&have| have < count) {
            sql +=
                &format!("; INSERT INTO t (id, v) SELECT id + {have}, id + {have} FROM t WHERE id + {have} <= {count}");
        }
        sql
    }

    /// Runs SQL as the application, then waits until the cache shows it.
    #[track_caller]
    pub fn write(&mut self, sql: &str) {
        self.db.run(sql);
        self.client.run("MYCACHE.SYNC");
    }

    /// Asserts that the cache gives what MySQL gives for a table with the key `id`.
    #[track_caller]
    pub fn assert_current(&mut self, table: &str, id: i64) {
        assert_eq!(
            self.client.row(&format!("{table} {id}")),
            self.db.row(&format!("SELECT * FROM {table} WHERE id = {id}"))
        );
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.is_shared && !std::thread::panicking() {
            self.redis.signal("STOP");
            self.db.kill_module_connections();
            IDLE.lock().extend(self.server.take());
        }
    }
}
