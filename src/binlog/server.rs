//! Asks the server where its log ends, and whether the log holds every change.

use std::time::Duration;

use super::cursor::Place;
use super::interpreter::Context;
use crate::base::Problem;
use crate::base::error::{Code, Error, Result};
use crate::cache::LogFilter;
use crate::mysql::{Account, Flavor, Identity, Record, Session, replication};

/// For the feed's connections. The stream has a heartbeat every second, so this is three missed ones.
pub const TIMEOUT: Duration = Duration::from_secs(3);

/// What must stay the same for following to carry on.
#[derive(Clone, PartialEq)]
pub struct Facts {
    pub epoch: u64,
    pub filter: LogFilter,
    pub context: Context,
    identity: Identity,
    /// On a MariaDB server that does not log what it replicates, the last transaction that it replicated.
    unlogged_position: String,
}

impl Facts {
    /// The same in every process that follows the same log.
    pub fn digest(&self) -> u64 {
        let Self { identity: Identity { name, instance, settings, .. }, filter, unlogged_position, .. } = self;
        let (only, ignored) = (filter.only.join(","), filter.ignored.join(","));
        let facts = [name, instance, settings, &only, &ignored, unlogged_position].map(String::as_str);
        xxhash_rust::xxh3::xxh3_64(facts.join("\0").as_bytes())
    }
}

/// Why the follower cannot go on for now.
pub enum Trouble {
    Outage(Error),
    /// The account may not read the binlog; see `missing_grant`.
    Denied,
    Unusable(Problem),
}

impl Trouble {
    pub fn unusable(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Unusable(Problem::new(what, fix))
    }
}

pub fn missing_grant(account: &Account) -> Problem {
    Problem::new("the account may not read the binlog", account.grant("REPLICATION SLAVE, REPLICATION CLIENT", "*.*"))
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        match error.number {
            _ if error.is_outage() => Self::Outage(error),
            Some(1045 | 1227) => Self::Denied,
            _ => Self::unusable(
                format!("MySQL refused to serve its binlog: {}", error.message),
                "check MySQL's error log",
            ),
        }
    }
}

fn status(session: &mut Session) -> Result<Record> {
    let has_new_name = session.flavor == Flavor::MySql && session.conn.server_version() >= (8, 2, 0);
    session.record(if has_new_name { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
}

pub fn end_of_log(session: &mut Session) -> Result<Place> {
    let status = status(session)?;
    Place::new(status.text(0), status.number(1)).ok_or_else(|| Code::MysqlErr.because("its file name has no number"))
}

/// How many RESET statements the server has run since it started.
pub fn resets(session: &mut Session) -> Result<u64> {
    Ok(session.record("SHOW GLOBAL STATUS LIKE 'Com_reset'")?.number(1))
}

pub fn inspect(session: &mut Session) -> Result<Facts, Trouble> {
    let (logs_replicated, position) = match session.flavor {
        Flavor::MariaDb => ("@@log_slave_updates", "IF(@@log_slave_updates, '', @@gtid_slave_pos)"),
        Flavor::MySql if session.conn.server_version() < (8, 0, 26) => ("@@log_slave_updates", "''"),
        Flavor::MySql => ("@@log_replica_updates", "''"),
    };
    let settings =
        session.record(&format!("SELECT @@log_bin, {logs_replicated}, {position}, @@global.binlog_format"))?;
    if settings.number(0) == 0 {
        return Err(Trouble::unusable("the binlog is off", "restart MySQL with log_bin and binlog_format=ROW"));
    }
    let status = status(session)?;
    if settings.number(1) == 0 && replication::applies_others_changes(session)? {
        let option = logs_replicated.trim_start_matches('@');
        return Err(Trouble::unusable(
            "the server does not log what it replicates",
            format!("restart it with {option}=ON"),
        ));
    }
    let list = |column| status.text(column).split(',').filter(|name| !name.is_empty()).map(String::from).collect();
    let filter = LogFilter { only: list(2), ignored: list(3) };
    let has_filter = filter != LogFilter::default();
    if has_filter && settings.bytes(3) != b"ROW" {
        return Err(Trouble::unusable(
            "with binlog-do-db or binlog-ignore-db, a write that is logged as a statement can be left out",
            "set binlog_format = ROW",
        ));
    }
    let is_mariadb = session.flavor == Flavor::MariaDb;
    if is_mariadb && commits_after_reporting(session)? {
        return Err(Trouble::unusable(
            "the server reports commits before they are visible",
            "restart it with binlog_optimize_thread_scheduling=ON",
        ));
    }
    Ok(Facts {
        epoch: session.epoch,
        filter,
        context: Context { is_mariadb, folds_names: session.folds_names, has_filter },
        identity: session.identity.clone(),
        unlogged_position: settings.text(2),
    })
}

fn commits_after_reporting(session: &mut Session) -> Result<bool> {
    let setting = session.records("SHOW GLOBAL VARIABLES LIKE 'binlog\\_optimize\\_thread\\_scheduling'")?;
    Ok(setting.first().is_some_and(|setting| setting.bytes(1) == b"OFF"))
}
