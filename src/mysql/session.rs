//! One connection to MySQL, with errors translated into the module's codes.

use std::io::ErrorKind;
use std::time::Duration;

use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, QueryResult, Text, Value};

use super::{Account, Identity};
use crate::base::error::{Code, Error, Result, shown};

/// NO_AUTO_VALUE_ON_ZERO keeps an id of 0 from being replaced by the next AUTO_INCREMENT value.
const STRICT_MODE: &str = "STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

/// The `sql_mode` that a statement is written for.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The empty one, for the module's own statements.
    Own,
    /// See `Session::application_mode`.
    Application,
}

pub struct Session {
    /// Statements go through `send`, which sees to the mode.
    pub conn: Conn,
    /// The mode of the last statement, which the connection keeps. `None` if a switch has failed.
    mode: Option<Mode>,
    pub flavor: Flavor,
    pub account: Account,
    /// Whether the server ignores letter case in table names.
    pub folds_names: bool,
    /// Which of the servers that have answered at the address this is; see `Sighting::epoch`.
    pub epoch: u64,
    pub identity: Identity,
    /// How long a statement may take.
    pub timeout: Duration,
    /// The server's global `sql_mode`, which the application's new connections get.
    pub application_mode: String,
    /// The `sql_mode` for writes: strict, with the server's own rules for zero dates.
    pub strict_mode: String,
    pub logs_statements: bool,
    pub longest_packet: usize,
}

/// A result row of a housekeeping query, as text. NULL and missing columns read as empty.
pub struct Record(mysql::Row);

impl From<mysql::Row> for Record {
    fn from(row: mysql::Row) -> Self {
        Self(row)
    }
}

impl Record {
    pub fn bytes(&self, column: usize) -> &[u8] {
        match self.0.as_ref(column) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.0.len()).map(|column| self.bytes(column))
    }

    pub fn named_values(&self) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, &[u8])> {
        self.0.columns_ref().iter().map(|column| column.name_str()).zip(self.values())
    }

    pub fn is_null(&self, column: usize) -> bool {
        self.0.as_ref(column) == Some(&Value::NULL)
    }

    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.bytes(column)).into_owned()
    }

    pub fn number(&self, column: usize) -> u64 {
        self.text(column).parse().unwrap_or_default()
    }
}

impl Session {
    /// Sets a new connection up for reads. The caller fills in the epoch.
    pub(super) fn prepare(mut conn: Conn, timeout: Duration) -> Result<Self> {
        let server: Option<(String, String, String, usize, u8, Vec<u8>)> = conn.query_first(
            "SELECT @@version, @@global.sql_mode, @@binlog_format, @@max_allowed_packet, @@lower_case_table_names, \
             CURRENT_USER()",
        )?;
        let (version, mode, format, longest_packet, name_case, account) = server.unwrap_or_default();
        let flavor = if version.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        let zero_dates = mode.split(',').filter(|flag| matches!(*flag, "NO_ZERO_DATE" | "NO_ZERO_IN_DATE"));
        let mut session = Self {
            conn,
            mode: Some(Mode::Own),
            flavor,
            account: Account::parse(&String::from_utf8_lossy(&account)),
            folds_names: name_case != 0,
            epoch: 0,
            identity: Identity::default(),
            timeout,
            strict_mode: zero_dates.fold(STRICT_MODE.to_owned(), |all, flag| all + "," + flag),
            application_mode: mode,
            logs_statements: format == "STATEMENT",
            longest_packet,
        };
        session.configure()?;
        session.identity = Identity::read(&mut session)?;
        Ok(session)
    }

    fn configure(&mut self) -> Result<()> {
        let timeout = self.timeout;
        let no_query_cache = if self.flavor == Flavor::MariaDb { ", query_cache_type = OFF" } else { "" };
        let own_settings = self.time_limit(timeout) + no_query_cache;
        // The server's defaults are the application's. They may allow dirty reads, cut results short, or have COMMIT
        // begin another transaction or close the connection.
        self.run(&format!(
            "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, completion_type = 'NO_CHAIN', \
             sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, \
             {}, {own_settings}",
            self.lock_timeouts(),
        ))?;
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    }

    /// The setting that stops a SELECT after `limit`.
    pub(super) fn time_limit(&self, limit: Duration) -> String {
        match self.flavor {
            Flavor::MariaDb => format!("max_statement_time = {}", limit.as_secs_f64()),
            Flavor::MySql => format!("max_execution_time = {}", limit.as_millis().max(1)),
        }
    }

    /// The assignments that set how long it usually waits for a lock.
    pub(super) fn lock_timeouts(&self) -> String {
        let (on_tables, on_rows) = (self.timeout.as_secs() + 1, (self.timeout * 3 / 4).as_secs().max(1));
        format!("lock_wait_timeout = {on_tables}, innodb_lock_wait_timeout = {on_rows}")
    }

    /// Undoes what a job that stopped halfway may have left behind.
    pub(super) fn restore(&mut self) -> Result<()> {
        self.run("ROLLBACK")?;
        self.run("SET SESSION TRANSACTION READ WRITE")?;
        self.configure()
    }

    /// Sends statements, and in the same round trip switches the mode if need be. A statement's error may come in place
    /// of its first row.
    pub(super) fn send(&mut self, mode: Mode, sql: &str) -> Result<QueryResult<'_, '_, '_, Text>> {
        if self.mode == Some(mode) {
            return Ok(self.conn.query_iter(sql)?);
        }
        self.mode = None;
        let flags = if mode == Mode::Application { &self.application_mode[..] } else { "" };
        let mut results = self.conn.query_iter(format!("SET sql_mode = '{flags}'; {sql}"))?;
        self.mode = Some(mode);
        drop(results.iter());
        Ok(results)
    }

    /// Sends one SELECT of the module's own, whose columns are then known.
    pub(super) fn select(&mut self, sql: &str) -> Result<QueryResult<'_, '_, '_, Text>> {
        let mut result = self.send(Mode::Own, sql)?;
        if result.columns().as_ref().is_empty() {
            result.next().transpose()?;
        }
        Ok(result)
    }

    pub fn records(&mut self, sql: &str) -> Result<Vec<Record>> {
        self.records_in(Mode::Own, sql)
    }

    /// Like `records`, for a statement that every mode reads alike. It saves switching there and back.
    pub fn records_in_any_mode(&mut self, sql: &str) -> Result<Vec<Record>> {
        self.records_in(self.mode.unwrap_or(Mode::Own), sql)
    }

    pub(super) fn records_in(&mut self, mode: Mode, sql: &str) -> Result<Vec<Record>> {
        self.send(mode, sql)?.map(|row| Ok(Record(row?))).collect()
    }

    pub fn record(&mut self, sql: &str) -> Result<Record> {
        let first = self.records(sql)?.into_iter().next();
        first.ok_or_else(|| Code::MysqlErr.because(format!("no rows from {sql}")))
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        // Not `query_drop`, which ignores an error that comes in place of a row.
        self.records(sql).map(drop)
    }
}

impl From<mysql::Error> for Error {
    fn from(error: mysql::Error) -> Self {
        if let mysql::Error::MySqlError(error) = error {
            let code = match error.code {
                // Lock wait, and the statement time limits of MariaDB and MySQL.
                1205 | 1969 | 3024 => Code::MysqlTimeout,
                // Shutting down, and killed or idle connections.
                1053 | 1152 | 1927 | 3169 | 4031 => Code::MysqlDown,
                _ => Code::MysqlErr,
            };
            return Error { number: Some(error.code), ..code.because(format!("{} {}", error.code, error.message)) };
        }
        match (io_error(&error), &error) {
            (Some(io), _) if matches!(io.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                Code::MysqlTimeout.because("MySQL did not answer in time")
            }
            (Some(io), _) => Code::MysqlDown.because(io.to_string()),
            (None, mysql::Error::DriverError(DriverError::UnknownAuthPlugin(name))) => unsupported_login(name),
            (None, mysql::Error::DriverError(DriverError::CleartextPluginDisabled)) => {
                unsupported_login("mysql_clear_password")
            }
            (None, mysql::Error::DriverError(DriverError::OldMysqlPasswordDisabled)) => {
                unsupported_login("mysql_old_password")
            }
            (None, mysql::Error::DriverError(error)) => Code::MysqlDown.because(error.to_string()),
            (None, _) => Code::MysqlDown.because(error.to_string()),
        }
    }
}

pub(super) fn io_error(error: &mysql::Error) -> Option<&std::io::Error> {
    match error {
        mysql::Error::IoError(io) => Some(io),
        mysql::Error::CodecError(codec) => std::error::Error::source(codec)?.downcast_ref(),
        _ => None,
    }
}

fn unsupported_login(method: &str) -> Error {
    let message = format!(
        "the account logs in with {}, which mycache does not support; \
         use caching_sha2_password, mysql_native_password, ed25519 or parsec",
        shown(method)
    );
    Error { number: Some(Error::UNSUPPORTED_LOGIN), ..Code::MysqlDown.because(message) }
}

impl Error {
    /// The number that MySQL's own client gives this failure.
    pub const UNSUPPORTED_LOGIN: u16 = 2059;

    /// Whether MySQL ended the statement at a time limit of its own, so that the connection still works.
    pub fn is_server_timeout(&self) -> bool {
        self.code == Code::MysqlTimeout && self.number.is_some()
    }

    /// Whether MySQL said that a table, column or database is missing or forbidden.
    pub fn is_missing_or_denied(&self) -> bool {
        matches!(self.number, Some(1044 | 1049 | 1054 | 1102 | 1103 | 1109 | 1142 | 1143 | 1146 | 1300))
    }
}
