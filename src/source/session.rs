//! One connection to MySQL, with errors translated into the module's codes.

use std::io::ErrorKind;

use mysql::prelude::Queryable;
use mysql::{Conn, Value};

use crate::error::{Code, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

pub struct Session {
    pub conn: Conn,
    pub flavor: Flavor,
    /// Whether the server ignores letter case in table names.
    pub folds_names: bool,
    /// Which of the servers that have answered at the address this is; see `Connector::epoch`.
    pub epoch: u64,
    /// What tells the server from any other.
    pub identity: String,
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

    pub fn is_null(&self, column: usize) -> bool {
        self.0.as_ref(column) == Some(&Value::NULL)
    }

    pub fn has_null(&self) -> bool {
        (0..self.0.len()).any(|column| self.is_null(column))
    }

    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.bytes(column)).into_owned()
    }

    pub fn number(&self, column: usize) -> u64 {
        self.text(column).parse().unwrap_or_default()
    }
}

impl Session {
    pub fn records(&mut self, sql: &str) -> Result<Vec<Record>> {
        Ok(self.conn.query_map(sql, Record)?)
    }

    pub fn record(&mut self, sql: &str) -> Result<Record> {
        let first = self.records(sql)?.into_iter().next();
        first.ok_or_else(|| Code::MysqlErr.because(format!("no rows from {sql}")))
    }

    pub fn is_replica(&mut self) -> Result<bool> {
        let sql = match self.flavor {
            // SHOW SLAVE STATUS would need one more grant.
            Flavor::MariaDb => {
                "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_running', 'wsrep_cluster_size') AND Value <> '0'"
            }
            Flavor::MySql if self.conn.server_version() < (8, 0, 22) => "SHOW SLAVE STATUS",
            Flavor::MySql => "SHOW REPLICA STATUS",
        };
        Ok(!self.records(sql)?.is_empty())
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
        let io = match &error {
            mysql::Error::IoError(io) => Some(io),
            mysql::Error::CodecError(codec) => std::error::Error::source(codec).and_then(|io| io.downcast_ref()),
            _ => None,
        };
        match (io, &error) {
            (Some(io), _) if matches!(io.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                Code::MysqlTimeout.because("MySQL did not answer in time")
            }
            (Some(io), _) => Code::MysqlDown.because(io.to_string()),
            (None, mysql::Error::DriverError(error)) => Code::MysqlDown.because(error.to_string()),
            (None, _) => Code::MysqlDown.because(error.to_string()),
        }
    }
}

impl Error {
    /// Whether MySQL said that a table, column or database is missing or forbidden.
    pub fn is_missing_or_denied(&self) -> bool {
        matches!(self.number, Some(1044 | 1049 | 1054 | 1102 | 1103 | 1109 | 1142 | 1143 | 1146 | 1300))
    }
}
