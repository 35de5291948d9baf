//! Applies what the binlog reports to the cache.

use std::sync::Arc;
use std::time::Duration;

use super::missing_grants::MissingGrants;
use super::{Context, Event, tables};
use crate::base::error::Result;
use crate::base::{Problem, Tick};
use crate::binlog::{Bookmark, Change, Extent};
use crate::cache::{BinlogState, Reason};
use crate::mysql::Session;
use crate::ports::Binlog;
use crate::schema::{Definition, Mark, TableDef, TableId};

/// Says for each table why triggers do not report its changes, if they do not. It runs on a worker.
pub type HookCheck = fn(&mut Session, &[Arc<TableDef>]) -> Result<Vec<Option<Problem>>>;

pub struct Feed {
    /// `None` if the binlog is not to be followed.
    binlog: Option<Box<dyn Binlog>>,
    is_following: bool,
    /// Until the binlog first reports, or until this, tables are not loaded: they would only be dropped again.
    first_report_due: Tick,
    missing_grants: MissingGrants,
}

impl Feed {
    /// A feed on which `start` has yet to be called.
    pub fn undecided() -> Self {
        Self { first_report_due: Tick::NEVER, ..Self::none() }
    }

    pub fn none() -> Self {
        Self {
            binlog: None,
            is_following: false,
            first_report_due: Tick::default(),
            missing_grants: MissingGrants::default(),
        }
    }

    /// Whether the module tries to follow the binlog.
    pub fn is_wanted(&self) -> bool {
        self.binlog.is_some()
    }

    /// Whether the log has been reached and found usable. The connection may have been lost since.
    pub fn is_following(&self) -> bool {
        self.is_following
    }

    /// Whether it is too early to say if the binlog can be followed.
    pub fn is_connecting(&self, now: Tick) -> bool {
        self.first_report_due > now
    }

    /// What DOCTOR should print.
    pub fn problems(&self, now: Tick) -> impl Iterator<Item = Problem> {
        self.missing_grants.problems(now)
    }

    /// Asks for an `Event::FeedCurrent` that covers this moment. Returns the request's number.
    pub fn request_probe(&mut self) -> Option<u64> {
        Some(self.binlog.as_mut()?.request_probe())
    }

    /// Lets reading start after `Event::FeedResuming`.
    pub fn release(&mut self) {
        if let Some(binlog) = &mut self.binlog {
            binlog.release();
        }
    }

    pub fn set_max_stale(&mut self, max_stale: Duration) {
        if let Some(binlog) = &mut self.binlog {
            binlog.set_max_stale(max_stale);
        }
    }

    pub(super) fn watch(&mut self, id: TableId, def: &Definition) -> Mark {
        self.binlog.as_mut().map_or(Mark::default(), |binlog| binlog.watch(id, def))
    }

    pub(super) fn unwatch(&mut self, id: TableId, def: &Definition) {
        if let Some(binlog) = &mut self.binlog {
            binlog.unwatch(id, def);
        }
    }
}

/// Starts following the binlog from `resume`, or else from its end.
pub fn start(cx: &mut Context, resume: Option<Bookmark>) {
    let rules = cx.rules();
    cx.feed.binlog = cx.scheduler.follow_binlog(rules, resume);
    cx.feed.first_report_due = cx.now().after(rules.timeout / 2);
}

/// Returns whether there was one.
pub fn apply_next_change(cx: &mut Context) -> bool {
    if tables::go_on_altering(cx) {
        return true;
    }
    let Some(change) = cx.feed.binlog.as_mut().and_then(|binlog| binlog.next_change()) else { return false };
    cx.feed.first_report_due = Tick::default();
    match change {
        Change::Following(filter, _) => {
            log::info!("following the binlog");
            start_over(cx, BinlogState::Followed(filter), Event::FeedStartedCold);
        }
        Change::Resuming(filter, _) => {
            log::info!("following the binlog from the saved position");
            start_over(cx, BinlogState::Followed(filter), Event::FeedResuming);
        }
        Change::Unavailable(problem) => {
            let state = BinlogState::Unavailable(problem);
            if *cx.cache.binlog() != state {
                start_over(cx, state, Event::FeedStartedCold);
            }
        }
        Change::Interrupted(error) => cx.health.record_feed(Some(error)),
        Change::Rows { table, keys, mark, has_new_keys, queue_writer } => {
            cx.cache.evict(cx.redis, table, &keys, mark, has_new_keys);
            cx.emit(Event::RowsChanged { keys, queue_writer });
        }
        Change::Results { changed, mark, reason } => cx.cache.evict_results(cx.redis, changed, mark, reason),
        Change::Ancestors { table, notes, mark, has_new_keys } => {
            cx.cache.evict_descendants(table, &notes, mark, has_new_keys)
        }
        Change::Broad { table, mark, reason } => {
            for table in table.map_or_else(|| cx.cache.followed_ids(), |table| vec![table]) {
                cx.cache.drop_table(table, mark, reason);
            }
        }
        Change::Definitions(Extent::Tables(names), reason) => tables::forget_tables(cx, names, reason),
        Change::Definitions(extent, reason) => {
            // This may be a change of grants.
            if extent == Extent::Everything {
                cx.scheduler.renew_connections(&cx.settings.rules);
            }
            tables::forget(cx, move |origin| extent.covers(origin), reason);
        }
        Change::Spellings { table, keys, mark } => cx.cache.evict_spellings(cx.redis, table, &keys, mark),
        Change::NewRows { table, mark } => cx.cache.end_absences(table, mark),
        Change::Altered(alteration) => tables::alter(cx, alteration),
        Change::MissingGrant(problem) => {
            let now = cx.now();
            cx.feed.missing_grants.add(problem, now);
        }
        Change::GrantsChanged => cx.feed.missing_grants = MissingGrants::default(),
        Change::Visible(mark) => cx.cache.raise_watermark(mark),
        Change::Current { as_of, request, bookmark } => {
            cx.cache.advance_binlog(as_of);
            cx.health.record_feed(None);
            cx.emit(Event::FeedCurrent { request, bookmark });
        }
    }
    true
}

fn start_over(cx: &mut Context, state: BinlogState, event: Event) {
    cx.feed.is_following = matches!(state, BinlogState::Followed(_));
    tables::forget(cx, |_| true, Reason::FeedGap);
    cx.cache.restart_feed(state, Reason::FeedGap);
    cx.health.record_feed(None);
    cx.emit(event);
}
