//! Counts the queued writes that MySQL will have to reject.

use std::ops::RangeInclusive;

use parking_lot::Mutex;

use crate::ledger::Outcome;

#[derive(Default)]
pub struct Rejections(Mutex<Vec<Outcome>>);

impl Rejections {
    pub fn add(&self, outcome: Outcome) {
        self.0.lock().push(outcome);
    }

    /// How many dead letters there may be.
    pub fn expected(&self) -> RangeInclusive<usize> {
        let count = |wanted| self.0.lock().iter().filter(|outcome| **outcome == wanted).count();
        let acknowledged = count(Outcome::Acknowledged);
        acknowledged..=acknowledged + count(Outcome::Unknown)
    }
}
