//! Which feed, if any, reports every change to a table.

use std::time::Duration;

use crate::model::TableDef;
use crate::settings::{FeedMode, Rules};

/// Engines whose rows change only through this server's statements on the table itself.
const LOCAL_ENGINES: [&str; 6] = ["InnoDB", "MyISAM", "Aria", "MEMORY", "ROCKSDB", "ARCHIVE"];

#[derive(Clone, Debug, PartialEq)]
pub enum Coverage {
    Binlog,
    /// The user has taken over reporting changes.
    Manual,
    /// No feed works, for this reason. Entries live only `max-stale-ms`.
    None(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum BinlogState {
    Followed(LogFilter),
    /// The reason and the fix.
    Unavailable(String),
}

/// The server's `binlog-do-db` and `binlog-ignore-db`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogFilter {
    pub only: Vec<String>,
    pub ignored: Vec<String>,
}

impl LogFilter {
    fn passes(&self, database: &str) -> bool {
        let is_ignored = self.ignored.iter().any(|ignored| ignored.eq_ignore_ascii_case(database));
        if self.only.is_empty() { !is_ignored } else { self.only.iter().any(|only| only == database) }
    }
}

impl Coverage {
    /// The coverage of a table with no obstacle of its own.
    pub fn overall(mode: FeedMode, binlog: &BinlogState) -> Self {
        match (mode, binlog) {
            (FeedMode::Manual, _) => Self::Manual,
            (_, BinlogState::Unavailable(reason)) => Self::None(reason.clone()),
            (_, BinlogState::Followed(_)) => Self::Binlog,
        }
    }

    pub fn of(def: &TableDef, mode: FeedMode, binlog: &BinlogState) -> Self {
        let overall = Self::overall(mode, binlog);
        let (Self::Binlog, BinlogState::Followed(filter)) = (&overall, binlog) else { return overall };
        if let Some(name) = def.sources().find(|name| !filter.passes(&name.database)) {
            let database = &name.database;
            Self::None(format!("the binlog leaves out database {database}; change binlog-do-db or binlog-ignore-db"))
        } else if let Some(name) = &def.hidden {
            Self::None(format!(
                "the account cannot see the foreign keys of {name}, so cascades would go unnoticed; \
                 grant it a privilege on the whole table, such as REFERENCES"
            ))
        } else if !LOCAL_ENGINES.contains(&def.engine.as_str()) {
            Self::None(format!("the rows of a {} table can change outside this server's binlog", def.engine))
        } else {
            Self::Binlog
        }
    }

    /// How long a new entry stays in Redis, before the random shortening. `None` is for good.
    pub fn lifetime(&self, rules: &Rules) -> Option<Duration> {
        let ttl = Some(rules.ttl).filter(|ttl| !ttl.is_zero());
        let bound = rules.max_stale + rules.stale_if_error;
        if self.is_watched() { ttl } else { Some(ttl.map_or(bound, |ttl| ttl.min(bound))) }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Binlog => "binlog",
            Self::Manual => "manual",
            Self::None(_) => "none",
        }
    }

    pub fn is_watched(&self) -> bool {
        !matches!(self, Self::None(_))
    }
}
