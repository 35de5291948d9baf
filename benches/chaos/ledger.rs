//! What the column `v` of each row of a table may hold, going by the replies to its writers.
//!
//! Every write adds a random even amount, and a transaction that will roll back adds 1. So `v` only grows, an odd value
//! was never committed, and the final value shows which writes were applied, and how often.

use std::time::Instant;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::stage::ROWS;

/// A row with this many unknown outcomes gets no more writes, because each doubles the sums that it may hold.
const MOST_UNKNOWN: usize = 10;

pub struct Ledger {
    pub table: &'static str,
    /// Writes go to this many rows, from the first.
    pub busy_rows: usize,
    rows: Mutex<Vec<Row>>,
}

#[derive(Clone, Default)]
struct Row {
    /// When each write was acknowledged, and the sum of those so far.
    acknowledged: Vec<(Instant, u64)>,
    unknown: Vec<u64>,
    /// The sum of the writes that have begun, and are not known to have failed.
    offered: u64,
}

pub struct Addition {
    pub id: usize,
    pub amount: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Acknowledged,
    NotWritten,
    Unknown,
}

impl Ledger {
    pub fn new(table: &'static str) -> Self {
        // Few enough that the queue and the application often want the same ones.
        let busy_rows = if table == "counters" { 100 } else { ROWS };
        Self { table, busy_rows, rows: Mutex::new(vec![Row::default(); ROWS]) }
    }

    /// Picks a write, which must be settled later.
    pub fn begin(&self, rng: &mut Rng) -> Addition {
        let (mut rows, first, amount) = (self.rows.lock(), rng.usize(..self.busy_rows), 2 * rng.u64(1..1 << 32));
        let id = (first..ROWS).chain(0..first).find(|&id| rows[id].unknown.len() < MOST_UNKNOWN);
        let id = id.expect("too many writes have an unknown outcome");
        rows[id].offered += amount;
        Addition { id, amount }
    }

    pub fn settle(&self, Addition { id, amount }: &Addition, outcome: Outcome) {
        let row = &mut self.rows.lock()[*id];
        match outcome {
            Outcome::Acknowledged => {
                let now = Instant::now();
                row.acknowledged.push((now, row.acknowledged_by(now) + amount));
            }
            Outcome::NotWritten => row.offered -= amount,
            Outcome::Unknown => row.unknown.push(*amount),
        }
    }

    /// The least value that shows every write that was acknowledged by `time`.
    pub fn least(&self, id: usize, time: Instant) -> u64 {
        self.rows.lock()[id].acknowledged_by(time)
    }

    pub fn most(&self, id: usize) -> u64 {
        self.rows.lock()[id].offered
    }

    /// Whether `v` is the sum of all acknowledged writes and some of the unknown ones.
    pub fn explains(&self, id: usize, v: u64) -> bool {
        let row = &self.rows.lock()[id];
        let mut sums = vec![row.acknowledged_by(Instant::now())];
        for amount in &row.unknown {
            sums = sums.iter().flat_map(|sum| [*sum, sum + amount]).collect();
        }
        sums.contains(&v)
    }

    /// How many writes were acknowledged, and how many have an unknown outcome.
    pub fn counts(&self) -> (usize, usize) {
        let rows = self.rows.lock();
        (rows.iter().map(|row| row.acknowledged.len()).sum(), rows.iter().map(|row| row.unknown.len()).sum())
    }
}

impl Row {
    fn acknowledged_by(&self, time: Instant) -> u64 {
        let count = self.acknowledged.partition_point(|(at, _)| *at <= time);
        self.acknowledged[..count].last().map_or(0, |(_, sum)| *sum)
    }
}
