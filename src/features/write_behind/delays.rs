//! One table's rows whose writes have been put off, and when each is tried again.

use std::time::Duration;

use super::batch::Obstacle;
use crate::base::{HashMap, Tick};
use crate::schema::Key;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MOST_DOUBLINGS: u32 = 3;
/// A row that was locked this often may never be free unless it queues for its lock.
const LOCKS_BEFORE_WAITING: u32 = 3;

#[derive(Default)]
pub struct Delays {
    rows: HashMap<Key, Delay>,
}

#[derive(Default)]
struct Delay {
    /// `None` while a job has the row.
    due: Option<Tick>,
    tries: u32,
    /// How many of the last tries in a row met a lock.
    locks: u32,
    /// Whether it was last put off for an earlier write.
    follows_write: bool,
    /// Whether it would make a batch wait.
    stays_alone: bool,
    /// When it was last sent by itself.
    sent_alone: Tick,
}

impl Delay {
    fn due_alone(&self) -> Option<Tick> {
        self.due.filter(|_| self.stays_alone || self.locks >= LOCKS_BEFORE_WAITING)
    }
}

impl Delays {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.rows.contains_key(key)
    }

    /// When a row that was put off may join a batch again. `None` if it has to go alone, or a job has it.
    pub fn due_in_batch(&self, key: &Key) -> Option<Tick> {
        self.rows.get(key).filter(|delay| !delay.stays_alone)?.due
    }

    /// The row that should go by itself next, with the time for that and its tries so far. The rows take turns.
    pub fn next_alone(&self, now: Tick) -> Option<(&Key, Tick, u32)> {
        let rows = self.rows.iter().filter_map(|(key, delay)| Some((key, delay.due_alone()?.max(now), delay)));
        rows.min_by_key(|(_, due, delay)| (*due, delay.sent_alone)).map(|(key, due, delay)| (key, due, delay.tries))
    }

    pub fn send_in_batch(&mut self, key: &Key) {
        if let Some(delay) = self.rows.get_mut(key) {
            delay.due = None;
        }
    }

    pub fn send_alone(&mut self, key: &Key, now: Tick) {
        if let Some(delay) = self.rows.get_mut(key) {
            (delay.due, delay.sent_alone) = (None, now);
        }
    }

    /// The job that had the row has failed as a whole.
    pub fn take_back(&mut self, key: &Key, now: Tick) {
        if let Some(delay) = self.rows.get_mut(key) {
            delay.due = Some(now);
        }
    }

    pub fn put_off(&mut self, key: &Key, obstacle: Obstacle, now: Tick) {
        let delay = self.rows.entry(key.clone()).or_default();
        if obstacle == Obstacle::Time {
            delay.due = Some(now);
            return;
        }
        // At a multiple of the pause, so that rows which depend on each other come back in one batch.
        let pause = (FIRST_PAUSE.as_micros() as u64) << (delay.tries / 2).min(MOST_DOUBLINGS);
        delay.due = Some(Tick::from_micros((now.micros() / pause + 1) * pause));
        delay.tries += 1;
        delay.follows_write = obstacle == Obstacle::EarlierWrite;
        delay.locks = if obstacle == Obstacle::EarlierWrite { 0 } else { delay.locks + 1 };
        delay.stays_alone |= obstacle == Obstacle::CostlyLock;
    }

    /// Ends the pauses of the rows that were put off for an earlier write.
    pub fn hurry_followers(&mut self, now: Tick) {
        for delay in self.rows.values_mut().filter(|delay| delay.follows_write) {
            delay.due = delay.due.map(|due| due.min(now));
        }
    }

    pub fn end(&mut self, key: &Key) {
        if !self.rows.is_empty() {
            self.rows.remove(key);
        }
    }
}
