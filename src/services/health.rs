//! Whether MySQL answers. Changes are logged once, not for each request.

use std::fmt::Display;
use std::time::Duration;

use super::{Context, Role};
use crate::base::error::{Code, Error, Result};
use crate::base::{HashSet, Problem, Tick};
use crate::cache::Coverage;
use crate::mysql::Session;
use crate::ports::{Job, Link};
use crate::schema::{OnChange, TableId};

const RECHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    is_up: Option<bool>,
    last_error: Option<Error>,
    feed_error: Option<Error>,
    concern: Option<Problem>,
    is_suspect: bool,
    checked: Tick,
    /// What the log already shows.
    reported: HashSet<String>,
}

impl Health {
    /// `None` until the first job ends.
    pub fn is_up(&self) -> Option<bool> {
        self.is_up
    }

    pub fn is_down(&self) -> bool {
        self.is_up == Some(false)
    }

    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_ref()
    }

    /// Why the binlog connection is down, if it is.
    pub fn feed_error(&self) -> Option<&Error> {
        self.feed_error.as_ref()
    }

    /// Something wrong that reads do not show.
    pub fn concern(&self) -> Option<&Problem> {
        self.concern.as_ref()
    }

    pub fn record_error(&mut self, error: Error) {
        self.last_error = Some(error);
    }

    /// Logs a warning, unless the log already has it.
    pub fn warn_once(&mut self, warning: impl Display) {
        if self.reported.insert(warning.to_string()) {
            log::warn!("{warning}");
        }
    }

    pub(super) fn record_job(&mut self, error: Option<&Error>) {
        let error = error.filter(|error| !error.is_unread());
        // A server that reports a timeout itself is up, and only one table may be locked.
        let outage =
            error.filter(|error| error.code == Code::MysqlDown || (error.is_outage() && error.number.is_none()));
        match (self.is_up, outage) {
            (None | Some(true), Some(error)) => log::warn!("misses fail until MySQL answers again: {error}"),
            (None | Some(false), None) => log::info!("MySQL answers"),
            _ => {}
        }
        self.is_up = Some(outage.is_none());
        if let Some(error) = error.filter(|error| !matches!(error.code, Code::NoTable | Code::NoQuery)) {
            self.record_error(error.clone());
        }
    }

    /// Has `check` find out whether reads work.
    pub(super) fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub(super) fn record_concern(&mut self, concern: Option<Problem>) {
        if let Some(new) = concern.as_ref().filter(|_| self.concern.is_none()) {
            log::warn!("{new}");
        }
        self.concern = concern;
    }

    pub(super) fn record_feed(&mut self, error: Option<Error>) {
        match (&self.feed_error, &error) {
            (None, Some(error)) => {
                log::warn!("the binlog connection is down; hits end at the staleness bound: {error}")
            }
            (Some(_), None) => log::info!("the binlog connection is back"),
            _ => {}
        }
        if let Some(error) = &error {
            self.suspect();
            self.record_error(error.clone());
        }
        self.feed_error = error;
    }
}

/// Logs why a table has no feed, once for each reason.
pub fn report_coverage(cx: &mut Context, id: TableId) {
    let Some(table) = cx.cache.table(id).filter(|_| cx.role != Role::Replica) else { return };
    let (def, Coverage::None(problem)) = (table.def(), table.coverage()) else { return };
    if cx.health.reported.insert(problem.to_string()) {
        log::warn!("rows of {} live only {} ms: {problem}", def.label(), cx.settings.rules.max_stale.as_millis());
    }
    if table.on_change() == OnChange::Mirror {
        cx.health.warn_once(format!("{} is not mirrored, because it has no feed: {problem}", def.label()));
    }
}

/// A job whose only effect is on `Health`.
pub struct Ping;

impl Job for Ping {
    type Output = ();

    fn run(&self, session: &mut Session, _: &Link) -> Result<()> {
        session.run("DO 0")
    }
}

/// Tries MySQL while it is not known to be up, so that STATUS is right without any reads.
pub fn check(cx: &mut Context) {
    let (now, health) = (cx.now(), &mut *cx.health);
    let is_in_doubt = health.is_up != Some(true) || health.is_suspect;
    if is_in_doubt && cx.scheduler.running() == 0 && now.since(health.checked) > RECHECK {
        (health.checked, health.is_suspect) = (now, false);
        cx.submit(Ping);
    }
}
