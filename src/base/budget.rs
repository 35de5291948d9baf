//! The budget for rows and results that have left MySQL and are not yet stored or answered. Workers share it.
//!
//! A job takes bytes as its rows arrive, so one that waits for a lock holds none. Its first few bytes are free, so a
//! small read never waits. When the budget is used up, one job may overdraw it and the others wait. That lets a row
//! of any size through, and jobs that each hold a part cannot block each other.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Shares;

#[derive(Default)]
pub struct Budget {
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    taken: usize,
    is_overdrawn: bool,
}

/// What a job's rows came to.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: usize,
    /// If it had to leave rows unread, the size of the largest that it saw.
    pub cut_by: Option<usize>,
}

/// One job's part of the budget. Dropping it gives the bytes back.
pub struct Allowance {
    budget: Arc<Budget>,
    shares: Shares,
    /// How long the job may wait for the budget in all. After that it goes on without.
    patience: Duration,
    spent: Cell<Spent>,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    bytes: usize,
    /// Those of `bytes` that were not free.
    taken: usize,
    largest_row: usize,
    is_cut: bool,
    overdraws: bool,
    waited: Duration,
}

impl Allowance {
    pub fn new(budget: Arc<Budget>, shares: Shares, patience: Duration) -> Self {
        Self { budget, shares, patience, spent: Cell::default() }
    }

    /// Takes the bytes for one more row, unless the job has had its fill. The first row always gets them.
    pub fn admit_row(&self, bytes: usize) -> bool {
        let mut spent = self.spent.get();
        spent.largest_row = spent.largest_row.max(bytes);
        spent.is_cut |= spent.bytes > 0 && spent.bytes + bytes > 2 * self.shares.batch_bytes();
        self.spent.set(spent);
        if !spent.is_cut {
            self.grow_to(spent.bytes + bytes);
        }
        !spent.is_cut
    }

    /// The job has given up at a row of this size.
    pub fn cut_short(&self, row_bytes: usize) {
        let spent = self.spent.get();
        self.spent.set(Spent { is_cut: true, largest_row: spent.largest_row.max(row_bytes), ..spent });
    }

    /// Has the job hold `bytes` in all. It may wait for them.
    pub fn grow_to(&self, bytes: usize) {
        let (mut spent, limit) = (self.spent.get(), self.shares.bytes_in_flight());
        spent.bytes = spent.bytes.max(bytes);
        let wanted = spent.bytes.saturating_sub(limit / 32) - spent.taken;
        if wanted > 0 {
            let mut state = self.budget.state.lock();
            let must_wait = |state: &mut State| state.is_overdrawn && state.taken + wanted > limit;
            if !spent.overdraws && must_wait(&mut state) {
                let began = Instant::now();
                self.budget.returned.wait_while_for(&mut state, must_wait, self.patience.saturating_sub(spent.waited));
                spent.waited += began.elapsed();
            }
            state.taken += wanted;
            spent.taken += wanted;
            if state.taken > limit && !state.is_overdrawn {
                (state.is_overdrawn, spent.overdraws) = (true, true);
            }
        }
        self.spent.set(spent);
    }

    pub fn usage(&self) -> Usage {
        let spent = self.spent.get();
        Usage { bytes: spent.bytes, cut_by: spent.is_cut.then_some(spent.largest_row) }
    }

    /// Gives everything back. A job does this first, because it may be running for the second time.
    pub fn reset(&self) {
        let spent = self.spent.take();
        if spent.taken > 0 {
            let mut state = self.budget.state.lock();
            state.taken -= spent.taken;
            state.is_overdrawn &= !spent.overdraws;
            self.budget.returned.notify_all();
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.reset();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Of a budget of 4 MiB.
    fn allowance(budget: &Arc<Budget>) -> Allowance {
        Allowance::new(budget.clone(), Shares::new(Some(128 * MIB), 0.0, true), Duration::from_secs(3600))
    }

    #[test]
    fn a_row_of_any_size_gets_through_and_holds_up_no_small_read() {
        let budget = Arc::default();
        let (large, small) = (allowance(&budget), allowance(&budget));
        assert!(large.admit_row(100 * MIB) && !large.admit_row(1));
        assert_eq!(large.usage().cut_by, Some(100 * MIB));
        assert!((0..256).all(|_| small.admit_row(400)));
    }

    #[test]
    fn jobs_together_hold_no_more_than_the_budget_and_one_job() {
        let (budget, held) = (Arc::new(Budget::default()), AtomicUsize::new(0));
        let job = || {
            let (own, mut rows) = (allowance(&budget), 0);
            while own.admit_row(MIB) {
                rows += 1;
                assert!(held.fetch_add(1, SeqCst) < 4 + 2 + 1);
                std::thread::yield_now();
            }
            held.fetch_sub(rows, SeqCst);
            assert_eq!(rows, 2);
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| (0..200).for_each(|_| job()))));
        assert_eq!(budget.state.lock().taken, 0);
    }
}
