//! How one table's batches adapt to their failures: in size, in the time that they get, and in when they are repeated.

use std::time::Duration;

use super::batch;
use super::selection::MOST_ENTRIES;
use crate::base::Tick;
use crate::base::error::{Code, Error};

const RETRY_PACE: Duration = Duration::from_millis(250);
/// How long a missing table or grant holds up the table's writes before they are rejected.
const MAINTENANCE: Duration = Duration::from_secs(5);
const MOST_SLOWNESS: u32 = 8;

#[derive(Default)]
pub struct Pace {
    /// Rises when a batch is too slow. Each step makes the next one smaller, and gives it twice the time.
    slowness: u32,
    /// Set once MySQL has found a batch too large for its binlog cache.
    most_fitting: Option<usize>,
    /// When the current run of errors that may be maintenance began.
    refused_since: Option<Tick>,
    not_before: Tick,
}

impl Pace {
    pub fn not_before(&self) -> Tick {
        self.not_before
    }

    pub fn most_entries(&self) -> usize {
        (MOST_ENTRIES >> (2 * self.slowness)).min(self.most_fitting.unwrap_or(MOST_ENTRIES)).max(1)
    }

    pub fn own_timeout(&self, usual: Duration) -> Option<Duration> {
        (self.slowness > 0).then(|| usual * (1 << self.slowness))
    }

    pub fn awaits_maintenance(&self, now: Tick) -> bool {
        self.refused_since.is_none_or(|since| now.since(since) < MAINTENANCE)
    }

    pub fn succeed(&mut self, entries: usize) {
        self.slowness = self.slowness.saturating_sub(1);
        self.most_fitting = self.most_fitting.map(|most| if entries < most { most } else { most + most / 8 + 1 });
    }

    /// A batch had no rejection. Until then, a table that is gone for good is waited for only once.
    pub fn end_maintenance(&mut self) {
        self.refused_since = None;
    }

    /// A batch of this many entries was too large.
    pub fn shrink(&mut self, entries: usize) {
        self.most_fitting = Some(entries / 2);
    }

    pub fn fail(&mut self, error: &Error, now: Tick) {
        let is_slow = error.code == Code::MysqlTimeout && !error.is_lock_conflict();
        self.slowness = (self.slowness + u32::from(is_slow)).min(MOST_SLOWNESS);
        if batch::may_be_maintenance(error) {
            self.refused_since.get_or_insert(now);
        }
        self.not_before = now.after(RETRY_PACE);
    }
}
