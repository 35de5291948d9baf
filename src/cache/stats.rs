//! Counters. Each variant's name is the name that STATUS shows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use smallvec::SmallVec;
use strum::{EnumCount, IntoEnumIterator};

const MOST_RETIRED_TABLES: usize = 10_000;

#[derive(Clone, Copy, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Count {
    /// Ids answered from the cache, absent rows included.
    Hits,
    Misses,
    AbsentHits,
    StaleHits,
    Queries,
    QueryErrors,
    RowsStored,
    /// Reads that a change overtook, and that were therefore not stored.
    FillsCancelled,
    /// Rows that were too large, or that Redis could not take just then.
    FillsSkipped,
    RowsEvicted,
    /// Ids that were share-locked to prove that an announced change's transaction had ended.
    RowsLocked,
    /// Rows that the module has committed to MySQL. Merged writes count once.
    RowsWritten,
    /// Entries that were compared with MySQL, and those of them that were wrong.
    RowsVerified,
    RowsWrong,
}

/// Why more than single rows were dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    Flush,
    Sync,
    Settings,
    Ddl,
    Statement,
    Cascade,
    Hook,
    Invalidate,
    Write,
    Verify,
    LostNotice,
    Xa,
    Undecodable,
    UnknownEvent,
    FeedGap,
    ServerChanged,
    RedisEvent,
    Spelling,
    Overflow,
    InternalError,
}

/// A count for each reason that has occurred, in the order of the reasons. Most tables have had few.
#[derive(Clone, Default)]
pub struct ByReason(SmallVec<[(Reason, u64); 2]>);

impl ByReason {
    pub fn get(&self, reason: Reason) -> u64 {
        self.iter().find(|own| own.0 == reason).map_or(0, |own| own.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> {
        self.0.iter().copied()
    }

    fn count_mut(&mut self, reason: Reason) -> &mut u64 {
        let index = self.0.partition_point(|own| own.0 < reason);
        if self.0.get(index).is_none_or(|own| own.0 != reason) {
            self.0.insert(index, (reason, 0));
        }
        &mut self.0[index].1
    }
}

#[derive(Clone, Default)]
pub struct Stats {
    counts: [u64; Count::COUNT],
    pub broad_evictions: ByReason,
    /// The entries that those have cost. A dropped table's are counted as they are swept or replaced.
    pub entries_lost: ByReason,
}

impl Stats {
    /// What has been counted since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.counts.iter_mut().zip(earlier.counts).for_each(|(own, earlier)| *own -= earlier);
        for (own, earlier) in
            [(&mut self.broad_evictions, &earlier.broad_evictions), (&mut self.entries_lost, &earlier.entries_lost)]
        {
            earlier.iter().for_each(|(reason, count)| *own.count_mut(reason) -= count);
        }
        self
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Count::iter().map(|count| (count.into(), self.get(count)))
    }
}

/// One table's figures. Each count goes into the total too, so that nobody has to add up thousands of tables.
#[derive(Clone, Default)]
pub struct Counters {
    own: Stats,
    total: Rc<RefCell<Stats>>,
    /// Why the table was last dropped, until a sweep has passed.
    unswept: Option<Reason>,
}

impl Deref for Counters {
    type Target = Stats;

    fn deref(&self) -> &Stats {
        &self.own
    }
}

impl Counters {
    fn update(&mut self, update: impl Fn(&mut Stats)) {
        update(&mut self.own);
        update(&mut self.total.borrow_mut());
    }

    pub fn add(&mut self, count: Count) {
        self.add_many(count, 1);
    }

    pub fn add_many(&mut self, count: Count, amount: usize) {
        self.update(|stats| stats.counts[count as usize] += amount as u64);
    }

    pub fn add_broad(&mut self, reason: Reason) {
        self.update(|stats| *stats.broad_evictions.count_mut(reason) += 1);
    }

    /// Results were evicted because a row's value was unknown.
    pub fn add_guesses(&mut self, reason: Reason, results: usize) {
        self.add_broad(reason);
        self.update(|stats| *stats.entries_lost.count_mut(reason) += results as u64);
    }

    pub fn set_unswept(&mut self, reason: Option<Reason>) {
        self.unswept = reason;
    }

    pub fn awaits_sweep(&self) -> bool {
        self.unswept.is_some()
    }

    pub fn add_dropped_entry(&mut self) {
        if let Some(reason) = self.unswept {
            self.update(|stats| *stats.entries_lost.count_mut(reason) += 1);
        }
    }
}

/// The total of all tables' counters, and those of forgotten tables, for when they are loaded again.
#[derive(Default)]
pub struct Tally {
    total: Rc<RefCell<Stats>>,
    /// By the stem of their keys.
    retired: BTreeMap<Box<[u8]>, Box<Counters>>,
}

impl Tally {
    pub fn total(&self) -> Stats {
        self.total.borrow().clone()
    }

    /// For a table that is being loaded.
    pub fn take_counters(&mut self, stem: &[u8]) -> Counters {
        let new = || Counters { total: self.total.clone(), ..Counters::default() };
        self.retired.remove(stem).map_or_else(new, |counters| *counters)
    }

    pub fn retire(&mut self, stem: &[u8], counters: &Counters) {
        if self.retired.len() < MOST_RETIRED_TABLES {
            self.retired.insert(stem.into(), Box::new(counters.clone()));
        }
    }

    pub fn retired_mut(&mut self, stem: &[u8]) -> Option<&mut Counters> {
        self.retired.get_mut(stem).map(Box::as_mut)
    }
}
