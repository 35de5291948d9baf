//! Makes reads, and checks each reply against the ledger and the promises of docs/freshness.md.

use std::time::Instant;

use redis::Value;
use testbed::{Client, Row};

use crate::connections::ToRedis;
use crate::run::Run;
use crate::stage::MAX_STALE;

pub const NEVER_UNCOMMITTED: &str = "never uncommitted";
pub const NEVER_STUCK: &str = "never stuck";
pub const BOUNDED: &str = "bounded";
pub const CURRENT_ON_REQUEST: &str = "current on request";
pub const CURRENT_WITH_HOOKS: &str = "always current with hooks";

/// A command, and the rows that it must give, in order.
pub struct Read {
    line: String,
    table: &'static str,
    ids: Vec<usize>,
    is_list: bool,
}

impl Read {
    pub fn get(table: &'static str, id: usize) -> Self {
        Self { line: format!("MYCACHE.GET {table} {id}"), table, ids: vec![id], is_list: false }
    }

    pub fn mget(table: &'static str, ids: Vec<usize>) -> Self {
        let words: Vec<String> = ids.iter().map(usize::to_string).collect();
        Self { line: format!("MYCACHE.MGET {table} {}", words.join(" ")), table, ids, is_list: true }
    }

    pub fn query(name: &str, parameter: usize, table: &'static str, ids: Vec<usize>) -> Self {
        Self { line: format!("MYCACHE.QUERY {name} {parameter}"), table, ids, is_list: true }
    }

    pub fn fresh(self) -> Self {
        Self { line: self.line + " FRESH", ..self }
    }

    /// Checks the promises that cover every read.
    pub fn check(&self, run: &Run, redis: &mut ToRedis) {
        self.check_with(run, redis, None);
    }

    /// Also checks `promise`: that the reply shows every write that was acknowledged by `time`.
    pub fn check_current(&self, run: &Run, redis: &mut ToRedis, promise: &'static str, time: Instant) {
        self.check_with(run, redis, Some((promise, time)));
    }

    fn check_with(&self, run: &Run, redis: &mut ToRedis, further: Option<(&'static str, Instant)>) {
        let since_sync = run.synced().map(|time| (NEVER_STUCK, time));
        let promises = [Some((BOUNDED, Instant::now() - MAX_STALE)), further, since_sync];
        let Ok(reply) = redis.call(&self.line) else { return };
        let (rows, ledger) = (self.rows_in(reply), run.ledger(self.table));
        let ids: Vec<usize> = rows.iter().map(|row| number(row, "id") as usize).collect();
        if ids != self.ids {
            return run.findings.breach(NEVER_UNCOMMITTED, &format!("{} gave the rows {ids:?}", self.line));
        }
        for (id, v) in ids.into_iter().zip(rows.iter().map(|row| number(row, "v"))) {
            let breach = |promise, why: &str| {
                run.findings.breach(promise, &format!("{} gave {v} for row {id}, {why}", self.line));
            };
            if v % 2 == 1 || v > ledger.most(id) {
                breach(NEVER_UNCOMMITTED, "which its writes cannot add up to");
            } else if let Some(&(promise, time)) = promises.iter().flatten().find(|own| v < ledger.least(id, own.1)) {
                breach(promise, &format!("which had reached {} by {:.1?} ago", ledger.least(id, time), time.elapsed()));
            }
        }
    }

    fn rows_in(&self, reply: Value) -> Vec<Row> {
        let rows = if self.is_list { reply.into_sequence().unwrap() } else { vec![reply] };
        rows.into_iter().filter_map(Client::to_row).collect()
    }
}

pub fn value<'a>(row: &'a Row, column: &str) -> Option<&'a [u8]> {
    row.iter().find(|(name, _)| name == column)?.1.as_deref()
}

pub fn number(row: &Row, column: &str) -> u64 {
    let number = value(row, column).and_then(|value| str::from_utf8(value).ok()?.parse().ok());
    number.unwrap_or_else(|| panic!("no number in column {column} of {row:?}"))
}
