//! One comparison of entries with MySQL: it scans for entries, reads their rows, and judges those that differ.
//!
//! A difference may be a change on its way. It counts only if the same entry is still there once its feed has been
//! applied past the moment of the comparison.

use std::collections::VecDeque;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::{Allowance, Tick};
use crate::cache::{BatchSize, Count, Coverage, Reason, Stamp};
use crate::mysql::{Session, rows};
use crate::ports::{CallId, Cursor, Job, Link, Reply};
use crate::schema::{Key, Mark, TableId};
use crate::services::tables::{self, Loaded};
use crate::services::{Context, TURN};

/// How long a writer under `feed manual` has from its commit to its INVALIDATE.
const MANUAL_GRACE: Duration = Duration::from_secs(1);
const MOST_SUSPECTS: usize = 50_000;

#[derive(Default)]
pub struct Run {
    /// `None` for the background sample.
    call: Option<CallId>,
    /// `None` for all.
    table: Option<TableId>,
    /// How many more rows to look for.
    wanted: u64,
    cursor: Cursor,
    found: Vec<(TableId, Key)>,
    is_reading: bool,
    size: BatchSize,
    /// In the order of their comparison.
    suspects: VecDeque<Suspect>,
    checked: u64,
    wrong: u64,
    has_progressed: bool,
}

struct Suspect {
    table: TableId,
    key: Key,
    stamp: Stamp,
    compared: Tick,
}

pub struct FetchToCompare {
    pub table: Loaded,
    pub keys: Vec<Key>,
    pub(super) call: Option<CallId>,
    sent: Tick,
    allowance: Allowance,
}

impl Job for FetchToCompare {
    type Output = Option<rows::Found>;

    fn run(&self, session: &mut Session, link: &Link) -> Result<Self::Output> {
        self.allowance.reset();
        rows::fetch(session, link.connector.points(), &self.table.def, &self.keys, &self.allowance)
    }
}

impl Run {
    pub fn new(call: Option<CallId>, table: Option<TableId>, wanted: u64) -> Self {
        Self { call, table, wanted, ..Self::default() }
    }

    pub fn want(&mut self, rows: u64) {
        self.wanted = rows;
    }

    pub fn is_over(&self) -> bool {
        self.wanted == 0 && self.found.is_empty() && !self.is_reading && self.suspects.is_empty()
    }

    /// How many entries were checked, and how many of them were wrong.
    pub fn counts(&self) -> (u64, u64) {
        (self.checked, self.wrong)
    }

    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progressed)
    }

    pub fn work(&mut self, cx: &mut Context) {
        if cx.redis.is_replica() {
            self.wanted = 0;
        }
        self.judge_suspects(cx);
        if self.wanted > 0 && self.found.is_empty() && self.suspects.len() <= MOST_SUSPECTS {
            self.scan(cx);
        }
        if !self.is_reading && cx.has_free_connection() && !cx.cache.has_moving_misses() {
            self.fetch(cx);
        }
    }

    fn scan(&mut self, cx: &Context) {
        let began = cx.now();
        let table_of_row = |key: &[u8]| {
            let id = tables::owner_of(cx, key).filter(|id| self.table.is_none_or(|only| only == *id))?;
            let def = cx.cache.table(id)?.def().as_table()?;
            def.could_have(key).then_some(id)
        };
        while self.wanted > 0 && cx.clock.since(began) < TURN / 4 {
            let has_more = cx.redis.scan(&mut self.cursor, &mut |key| {
                if let Some(table) = table_of_row(key).filter(|_| self.wanted > 0) {
                    self.found.push((table, key.into()));
                    self.wanted -= 1;
                }
            });
            if !has_more {
                (self.wanted, self.cursor) = (0, Cursor::default());
            }
        }
        self.found.sort_by_key(|(table, _)| table.0);
        match self.call {
            Some(_) => cx.redis.wake(),
            // A sample makes do with what one turn finds.
            None => self.wanted = 0,
        }
        self.has_progressed = true;
    }

    fn fetch(&mut self, cx: &mut Context) {
        let Some(&(id, _)) = self.found.last() else { return };
        let size = if cx.cache.table(id).is_some() { self.size.rows() } else { usize::MAX };
        let keys = std::iter::from_fn(|| self.found.pop_if(|own| own.0 == id)).take(size).map(|own| own.1).collect();
        if let Some(table) = tables::by_id(cx, id) {
            self.is_reading = true;
            cx.submit(FetchToCompare {
                table,
                keys,
                call: self.call,
                sent: cx.clock.event(),
                allowance: cx.allowance(),
            });
        }
    }

    pub fn compare(&mut self, cx: &mut Context, job: &FetchToCompare, found: Result<Option<rows::Found>>) {
        let (table, compared) = (job.table.id, cx.clock.event());
        self.is_reading = false;
        self.size.note_read(job.keys.len(), compared.since(job.sent), job.allowance.usage(), cx.rules());
        let found = match (found, self.call) {
            (Ok(Some(found)), _) => found,
            // DDL has outdated them all, and no feed may be about to report it.
            (Ok(None), _) => return cx.cache.forget(table, Reason::Ddl),
            (Err(error), _) if error.is_unread() => vec![Err(error); job.keys.len()],
            (Err(error), Some(call)) => return cx.calls.finish(call, Reply::Error(error)),
            (Err(_), None) => return,
        };
        let (mut checked, earlier_suspects) = (0, self.suspects.len());
        for (key, actual) in job.keys.iter().zip(found) {
            if actual.as_ref().is_err_and(Error::is_unread) {
                self.found.push((table, key.clone()));
                continue;
            }
            let is_older = |stamp| cx.cache.read_at(table, key, stamp).is_some_and(|read| read < job.sent);
            let entry = cx.redis.peek(&job.table.def, key).filter(|(stamp, _)| is_older(*stamp));
            let (Some((stamp, row)), Ok(actual)) = (entry, actual) else { continue };
            checked += 1;
            if !actual.is_some_and(|(own, actual)| own == *key && row.differences(&actual).next().is_none()) {
                self.suspects.push_back(Suspect { table, key: key.clone(), stamp, compared });
            }
        }
        cx.cache.count(table, Count::RowsVerified, checked);
        if self.suspects.len() > earlier_suspects {
            cx.feed.request_probe();
        }
        self.checked += checked as u64;
        self.has_progressed = true;
    }

    fn judge_suspects(&mut self, cx: &mut Context) {
        let began = cx.now();
        while let Some(suspect) = self.suspects.pop_front_if(|own| cx.clock.since(began) < TURN && is_decided(cx, own))
        {
            self.has_progressed = true;
            let Some(table) = tables::by_id(cx, suspect.table).filter(|_| is_still_cached(cx, &suspect)) else {
                continue;
            };
            cx.cache.evict(cx.redis, table.id, &[suspect.key], Mark::default(), false);
            // Without a feed, an entry is allowed to be behind.
            if suspect.stamp.is_watched {
                self.wrong += 1;
                cx.cache.count(table.id, Count::RowsWrong, 1);
                cx.cache.drop_dependents(&table.def.name, Reason::Verify, |_| true);
                cx.health.warn_once(format!(
                    "a cached row of {0} differed from MySQL and was dropped; something writes to it unseen by the \
                     feed, so run MYCACHE.VERIFY {0}",
                    table.def.label
                ));
            }
        }
    }
}

fn is_still_cached(cx: &mut Context, suspect: &Suspect) -> bool {
    cx.redis.stamp(&suspect.key) == Some(suspect.stamp) && cx.cache.holds(suspect.table, &suspect.key, suspect.stamp)
}

/// False while a notice that explains the difference may still be on its way.
fn is_decided(cx: &mut Context, suspect: &Suspect) -> bool {
    let is_manual = cx.cache.table(suspect.table).is_some_and(|table| *table.coverage() == Coverage::Manual);
    let due = if is_manual { suspect.compared.after(MANUAL_GRACE) } else { suspect.compared };
    !suspect.stamp.is_watched
        || !is_still_cached(cx, suspect)
        || cx.cache.proven_until(suspect.table, suspect.stamp) > due
}
