//! Opens connections: credentials, TLS, session variables, and noticing that another server has taken the address.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use mysql::consts::CapabilityFlags;
use mysql::prelude::Queryable;
use mysql::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use parking_lot::Mutex;
use r2d2::ManageConnection;
use r2d2_mysql::MySqlConnectionManager;

use super::{Flavor, Session};
use crate::error::{Code, Error, Result};
use crate::settings::{Access, Address, TlsMode};

/// A binlog event can be larger than the server's own `max_allowed_packet`.
const LARGEST_PACKET: usize = 1 << 30;
/// Sockets wait this much longer than statements, so that a slow server gets to report its own timeout.
const SOCKET_GRACE: Duration = Duration::from_millis(500);

/// An id of 0 stays 0.
const STRICT_MODE: &str = "STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO";

pub struct Connector {
    access: Access,
    address: Address,
    identity: Mutex<Vec<String>>,
    epoch: AtomicU64,
}

impl Connector {
    pub fn new(access: Access, address: Address) -> Self {
        Self { access, address, identity: Mutex::default(), epoch: AtomicU64::new(0) }
    }

    /// Rises whenever a new connection finds a server that would answer differently from the last one.
    /// Nothing read over a connection of an earlier epoch may be kept.
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::SeqCst)
    }

    pub fn check_epoch(&self, session: &Session) -> Result<()> {
        let is_current = session.epoch == self.epoch();
        if is_current { Ok(()) } else { Err(Code::MysqlDown.because("another server has taken the address")) }
    }

    /// The server's address, without credentials.
    pub fn location(&self) -> String {
        let Address { host, port, socket, .. } = &self.address;
        socket.clone().unwrap_or_else(|| format!("{host}:{port}"))
    }

    pub fn connect(&self, timeout: Duration) -> Result<Session> {
        self.open(timeout).and_then(|conn| self.prepare(conn, timeout)).map_err(|error| Error {
            code: Code::MysqlDown,
            message: format!("cannot connect to MySQL at {}: {}", self.location(), error.message),
            ..error
        })
    }

    fn open(&self, timeout: Duration) -> Result<Conn> {
        let options = OptsBuilder::new()
            .ip_or_hostname(self.address.socket.is_none().then_some(&self.address.host))
            .tcp_port(self.address.port)
            .socket(self.address.socket.as_ref())
            .prefer_socket(false)
            .additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS)
            .user(Some(&self.address.user))
            .pass(self.password()?)
            .db_name(Some(&self.address.database))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .tcp_connect_timeout(Some(timeout))
            .read_timeout(Some(timeout + SOCKET_GRACE))
            .write_timeout(Some(timeout + SOCKET_GRACE));
        let mode = self.tls_mode();
        let open = |tls| MySqlConnectionManager::new(options.clone().ssl_opts(tls)).connect();
        Ok(match open(self.tls_options(mode)?) {
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if mode == TlsMode::Preferred => open(None),
            outcome => outcome,
        }?)
    }

    /// Read for each connection, so that a rotated password needs no restart.
    fn password(&self) -> Result<Option<String>> {
        let Some(path) = &self.access.password_file else { return Ok(self.address.password.clone()) };
        let text = std::fs::read_to_string(path)
            .map_err(|error| Code::MysqlDown.because(format!("cannot read mycache.password-file: {error}")))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
    }

    fn tls_mode(&self) -> TlsMode {
        let host = self.address.host.trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        match self.access.tls {
            _ if self.address.socket.is_some() => TlsMode::Disabled,
            TlsMode::Auto | TlsMode::Required if self.access.tls_ca.is_some() => TlsMode::VerifyCa,
            TlsMode::Auto if self.access.tls_cert.is_some() => TlsMode::Required,
            TlsMode::Auto if is_local => TlsMode::Disabled,
            TlsMode::Auto => TlsMode::Preferred,
            mode => mode,
        }
    }

    fn tls_options(&self, mode: TlsMode) -> Result<Option<SslOpts>> {
        let Access { tls_ca, tls_cert, tls_key, .. } = self.access.clone();
        let identity = match (tls_cert, tls_key) {
            _ if mode == TlsMode::Disabled => return Ok(None),
            (Some(certificate), Some(key)) => Some(ClientIdentity::new(certificate, key)),
            (None, None) => None,
            _ => return Err(Code::MysqlDown.because("mycache.tls-cert and mycache.tls-key must be set together")),
        };
        // Public authorities are always trusted too. Any of their certificates would pass without a name check.
        if mode == TlsMode::VerifyCa && tls_ca.is_none() {
            return Err(Code::MysqlDown.because("mycache.tls verify_ca needs mycache.tls-ca"));
        }
        Ok(Some(
            SslOpts::default()
                .with_root_cert_path(tls_ca)
                .with_client_identity(identity)
                .with_danger_accept_invalid_certs(matches!(mode, TlsMode::Preferred | TlsMode::Required))
                .with_danger_skip_domain_validation(mode != TlsMode::VerifyIdentity),
        ))
    }

    fn prepare(&self, mut conn: Conn, timeout: Duration) -> Result<Session> {
        let server: Option<(String, String, String, usize)> =
            conn.query_first("SELECT @@version, @@sql_mode, @@binlog_format, @@max_allowed_packet")?;
        let (version, mode, format, longest_packet) = server.unwrap_or_default();
        let flavor = if version.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        let zero_dates = mode.split(',').filter(|flag| matches!(*flag, "NO_ZERO_DATE" | "NO_ZERO_IN_DATE"));
        let strict_mode = zero_dates.fold(STRICT_MODE.to_owned(), |all, flag| all + "," + flag);
        let logs_statements = format == "STATEMENT";
        let mut session = Session {
            conn,
            flavor,
            folds_names: false,
            epoch: 0,
            identity: String::new(),
            strict_mode,
            logs_statements,
            longest_packet,
        };
        let (own_settings, own_identity) = match flavor {
            Flavor::MariaDb => {
                (format!("max_statement_time = {}, query_cache_type = OFF", timeout.as_secs_f64()), "''")
            }
            Flavor::MySql => (format!("max_execution_time = {}", timeout.as_millis()), "@@server_uuid"),
        };
        // The server's defaults are the application's, and may allow dirty reads or cut results short.
        session.run(&format!(
            "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, sql_select_limit = 18446744073709551615, \
             sql_big_selects = 1, sql_quote_show_create = 1, lock_wait_timeout = {}, \
             innodb_lock_wait_timeout = {}, {own_settings}",
            timeout.as_secs() + 1,
            (timeout * 3 / 4).as_secs().max(1),
        ))?;
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
        let facts = session.record(&format!(
            "SELECT @@lower_case_table_names, @@time_zone, @@hostname, @@port, @@datadir, @@server_id, {own_identity}"
        ))?;
        session.folds_names = facts.number(0) != 0;
        let found: Vec<String> = (0..7).map(|column| facts.text(column)).collect();
        session.identity = found.join(" ");
        let mut known = self.identity.lock();
        if *known != found {
            *known = found;
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
        session.epoch = self.epoch();
        Ok(session)
    }
}
