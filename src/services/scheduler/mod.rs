//! Hands out the connections to MySQL and the memory for rows, and watches which server the connections reach.

mod bytes;
mod connections;

use crate::base::Problem;
use std::collections::VecDeque;
use std::time::Duration;

use indexmap::IndexMap;

use self::bytes::Bytes;
pub use self::bytes::Gathering;
use self::connections::Connections;
use super::{Context, Event, tables};
use crate::base::{Hasher, Tick};
use crate::binlog::Bookmark;
use crate::cache::Reason;
use crate::config::Rules;
use crate::mysql::Sighting;
use crate::ports::{Binlog, Finished, Mysql, Subject, Task};
use crate::schema::TableTag;
use crate::schema::sql::Quoting;

/// The pool counts as starved once it has been crowded for this long.
const LONGEST_CROWDING: Duration = Duration::from_secs(1);

pub struct Scheduler {
    /// `None` while there is no URL.
    mysql: Option<Box<dyn Mysql>>,
    connections: Connections,
    bytes: Bytes,
    /// The jobs of waiting calls, until a connection is free.
    queued: IndexMap<Subject, VecDeque<Task>, Hasher>,
    /// The server and the grants that the cache's content comes from.
    sighting: Sighting,
    /// When there was last a sign that the address leads to another server.
    address_doubted: Tick,
    /// Since when slow jobs have kept other work waiting for connections.
    crowded_since: Option<Tick>,
}

impl Scheduler {
    pub fn new(mysql: Option<Box<dyn Mysql>>) -> Self {
        Self {
            mysql,
            connections: Connections::new(),
            bytes: Bytes::default(),
            queued: IndexMap::default(),
            sighting: Sighting { epoch: 1, ..Sighting::default() },
            address_doubted: Tick::default(),
            crowded_since: None,
        }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The server's address, if there is one.
    pub fn location(&self) -> Option<String> {
        Some(self.mysql.as_ref()?.location())
    }

    pub fn server_name(&self) -> Option<String> {
        self.mysql.as_ref()?.server_name()
    }

    pub fn is_balanced(&self) -> bool {
        self.mysql.as_ref().is_some_and(|mysql| mysql.is_balanced())
    }

    /// How the server reads quotes. `None` until a connection has shown that.
    pub fn quoting(&self) -> Option<Quoting> {
        self.sighting.quoting
    }

    pub fn running(&self) -> usize {
        self.connections.in_use()
    }

    pub(super) fn has_free_connection(&self, rules: &Rules, now: Tick) -> bool {
        self.mysql.is_some() && self.connections.has_free(rules, now)
    }

    /// See `Job::subject` and `Job::tables`.
    pub(super) fn admits(
        &self,
        subject: Subject,
        tables: impl Iterator<Item = TableTag>,
        rules: &Rules,
        now: Tick,
    ) -> bool {
        self.mysql.is_some() && self.connections.admits(subject, tables, rules, now)
    }

    /// `now` must be an event of the clock.
    pub(super) fn submit(&mut self, task: Task, tables: Vec<TableTag>, rules: &Rules, now: Tick) {
        if let Some(mysql) = &mut self.mysql {
            self.connections.take(task.subject(), tables, now);
            // The monitor confirms the address more often than this, so a job rarely has to.
            mysql.submit(task.sent_at(now), now.before(rules.max_stale / 2).max(self.address_doubted));
        }
    }

    /// No later job runs until a new connection has shown where the address leads.
    pub fn doubt_address(&mut self, now: Tick) {
        self.address_doubted = now;
    }

    pub(super) fn queue(&mut self, task: Task) {
        self.queued.entry(task.subject()).or_default().push_back(task);
    }

    pub fn set_rules(&mut self, old: &Rules, new: &Rules) {
        if let Some(mysql) = &mut self.mysql {
            mysql.set_rules(new);
        }
        if (old.pool_size, old.spare_connections, old.timeout) != (new.pool_size, new.spare_connections, new.timeout) {
            self.renew_connections(new);
        }
    }

    /// A connection keeps its global grants, and those of its default database. New ones have the current grants.
    pub fn renew_connections(&mut self, rules: &Rules) {
        if let Some(mysql) = &mut self.mysql {
            mysql.renew_connections(rules);
        }
    }

    /// Cuts short the pause after a failed login.
    pub fn hurry_login(&self) {
        if let Some(mysql) = &self.mysql {
            mysql.hurry_login();
        }
    }

    pub(super) fn follow_binlog(&mut self, rules: &Rules, resume: Option<Bookmark>) -> Option<Box<dyn Binlog>> {
        self.mysql.as_mut()?.follow_binlog(rules, resume)
    }

    /// Has another thread do work that needs no connection. It is dropped while there is no URL.
    pub fn run_aside(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(mysql) = &self.mysql {
            mysql.run_aside(Box::new(work));
        }
    }

    /// Frees a value that is too large for the main thread to free.
    pub fn discard(&self, value: impl Send + 'static) {
        if let Some(mysql) = &self.mysql {
            mysql.discard(Box::new(value));
        }
    }
}

/// Sends the next job of a call that still waits. Returns whether one could go.
pub fn start_call_job(cx: &mut Context) -> bool {
    let Some(index) = cx.scheduler.queued.keys().position(|&subject| cx.may_send(subject)) else { return false };
    let Some((subject, mut tasks)) = cx.scheduler.queued.shift_remove_index(index) else { return false };
    let is_awaited = |task: &Task| task.call().is_some_and(|call| cx.calls.get_mut(call).is_some());
    if let Some(task) = std::iter::from_fn(|| tasks.pop_front()).find(is_awaited) {
        let (rules, now) = (cx.rules(), cx.clock.event());
        cx.scheduler.submit(task, Vec::new(), rules, now);
    }
    if !tasks.is_empty() {
        cx.scheduler.queued.insert(subject, tasks);
    }
    true
}

/// Runs at each tidying.
pub fn watch_for_starving(cx: &mut Context) {
    let (rules, now, scheduler) = (cx.rules(), cx.clock.now(), &mut *cx.scheduler);
    let is_work_waiting = cx.cache.has_waiting_misses()
        || !scheduler.queued.is_empty()
        || scheduler.running() >= rules.most_connections();
    let is_crowded = is_work_waiting && scheduler.connections.are_crowded(rules, now);
    scheduler.crowded_since = is_crowded.then(|| scheduler.crowded_since.unwrap_or(now));
}

/// Why `health` is `degraded`, if the pool is starved.
pub fn starving(cx: &Context) -> Option<Problem> {
    cx.scheduler.crowded_since.filter(|&since| cx.clock.since(since) >= LONGEST_CROWDING)?;
    let awaited = cx.calls.awaited().into_iter().filter_map(|id| cx.cache.table(id));
    let mut labels: Vec<&str> = awaited.map(|table| table.def().label()).collect();
    labels.sort_unstable();
    labels.truncate(5);
    let names = if labels.is_empty() { String::new() } else { format!(", and calls wait for {}", labels.join(", ")) };
    Some(Problem::new(
        format!("the pool is starved: slow or locked work holds {} connections{names}", cx.scheduler.running()),
        "look for locks and slow statements in SHOW PROCESSLIST, or raise mycache.pool-size",
    ))
}

/// The next job that has come back. A change of server is handled first, so nothing from the old one is stored.
pub fn next_finished(cx: &mut Context) -> Option<Finished> {
    let finished = cx.scheduler.mysql.as_mut()?.next_finished();
    check_sighting(cx);
    let finished = finished?;
    cx.scheduler.connections.give_back(finished.sent()?, cx.clock.now());
    cx.health.record_job(finished.error());
    Some(finished)
}

/// Acts on what new connections have found.
fn check_sighting(cx: &mut Context) {
    let Some(mysql) = &cx.scheduler.mysql else { return };
    let new = mysql.sighting();
    let old = std::mem::replace(&mut cx.scheduler.sighting, Sighting { epoch: new.epoch.max(1), ..new });
    cx.cache.confirm_address(new.confirmed);
    cx.health.record_concern(mysql.concern());
    if new.epoch > old.epoch {
        if mysql.is_balanced() {
            cx.health.suspect();
        } else {
            log::warn!(
                "the server at {}, or a setting of it that bears on values, has changed; dropping everything cached",
                mysql.location()
            );
        }
        tables::forget(cx, |_| true, Reason::ServerChanged);
        cx.emit(Event::ServerChanged);
    } else if new.grants_version > old.grants_version {
        cx.scheduler.renew_connections(&cx.settings.rules);
        tables::forget(cx, |_| true, Reason::Ddl);
    }
}
