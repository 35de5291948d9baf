//! The catalog's queries and mirrors that are not loaded. They are at work without any read, so they have to be.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::base::error::{Code, Error};
use crate::base::{HashSet, Problem, Tick};
use crate::schema::Name;

/// How soon a load is tried again if MySQL did not answer it, or refused a mirror.
const RETRY_PACE: Duration = Duration::from_secs(1);
/// The queries that MySQL refuses are tried again after DDL, and otherwise after this, plus a little for each.
const FAILING_PACE: Duration = Duration::from_secs(5);
const PACE_FOR_EACH: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Required {
    /// Some may have been loaded meanwhile, or be listed twice.
    due: VecDeque<Name>,
    postponed: HashSet<Name>,
    postponed_until: Tick,
    /// While MySQL is down, it is spared thousands of tries.
    paused_until: Tick,
    /// The queries that MySQL has refused, until they load again.
    failing: BTreeMap<String, Error>,
    failing_retried: Tick,
}

impl Required {
    /// For a new catalog. `has_query` says which queries it has.
    pub fn start_over(&mut self, names: impl Iterator<Item = Name>, has_query: impl Fn(&str) -> bool) {
        (self.due, self.postponed, self.paused_until) = (names.collect(), HashSet::default(), Tick::default());
        self.failing.retain(|name, _| has_query(name));
    }

    pub fn add(&mut self, name: Name) {
        self.due.push_back(name);
    }

    pub fn next_due(&mut self, now: Tick) -> Option<Name> {
        self.due.pop_front_if(|_| now >= self.paused_until)
    }

    /// How many have yet to be tried.
    pub fn due(&self) -> usize {
        self.due.len()
    }

    pub fn note_loaded(&mut self, name: &Name) {
        if let Name::Query(name) = name
            && self.failing.remove(name).is_some()
            && self.failing.is_empty()
        {
            log::info!("every query in the catalog runs again");
        }
    }

    pub fn note_failed(&mut self, name: Name, error: &Error, now: Tick) {
        match name {
            Name::Query(name) if error.code == Code::NoQuery => _ = self.failing.insert(name, error.clone()),
            name => {
                if self.postponed.is_empty() {
                    self.postponed_until = now.after(RETRY_PACE);
                }
                if error.code == Code::MysqlDown {
                    self.paused_until = now.after(RETRY_PACE);
                }
                self.postponed.insert(name);
            }
        }
    }

    /// DDL may have mended the queries that fail.
    pub fn note_ddl(&mut self) {
        self.failing_retried = Tick::default();
    }

    /// Lists those again whose next try has come.
    pub fn retry_if_due(&mut self, now: Tick) {
        if now >= self.postponed_until && !self.postponed.is_empty() {
            self.due.extend(self.postponed.drain());
        }
        let pace = FAILING_PACE + PACE_FOR_EACH * self.failing.len() as u32;
        if self.due.is_empty() && now.since(self.failing_retried) > pace {
            self.failing_retried = now;
            self.due.extend(self.failing.keys().cloned().map(Name::Query));
        }
    }

    pub fn failing(&self) -> &BTreeMap<String, Error> {
        &self.failing
    }

    /// Why `health` is `degraded`, if a query fails.
    pub fn problem(&self) -> Option<Problem> {
        let first = &self.failing.values().next()?.message;
        let what = match self.failing.len() {
            1 => format!("a query no longer runs: {first}"),
            count => format!("{count} queries no longer run, among them: {first}"),
        };
        Some(Problem::new(what, "restore what it reads, or correct the catalog and run MYCACHE.RELOAD"))
    }
}
