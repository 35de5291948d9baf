//! Counters. Each variant's name is the name that STATUS shows.

use smallvec::SmallVec;
use strum::{EnumCount, IntoEnumIterator};

use crate::base::HashMap;
use crate::schema::Key;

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
    /// Why the table was last dropped, until a sweep has passed.
    unswept: Option<Reason>,
}

impl Stats {
    pub fn add(&mut self, count: Count) {
        self.add_many(count, 1);
    }

    pub fn add_many(&mut self, count: Count, amount: usize) {
        self.counts[count as usize] += amount as u64;
    }

    pub fn add_broad(&mut self, reason: Reason) {
        *self.broad_evictions.count_mut(reason) += 1;
    }

    /// Results were evicted because a row's value was unknown.
    pub fn add_guesses(&mut self, reason: Reason, results: usize) {
        self.add_broad(reason);
        *self.entries_lost.count_mut(reason) += results as u64;
    }

    pub fn set_unswept(&mut self, reason: Option<Reason>) {
        self.unswept = reason;
    }

    pub fn awaits_sweep(&self) -> bool {
        self.unswept.is_some()
    }

    pub fn add_dropped_entry(&mut self) {
        if let Some(reason) = self.unswept {
            *self.entries_lost.count_mut(reason) += 1;
        }
    }

    /// What has been counted since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub);
        self
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Count::iter().map(|count| (count.into(), self.get(count)))
    }

    pub fn absorb(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, other)| *own = operation(*own, other));
        for (own, other) in
            [(&mut self.broad_evictions, &other.broad_evictions), (&mut self.entries_lost, &other.entries_lost)]
        {
            for (reason, count) in other.iter() {
                let own = own.count_mut(reason);
                *own = operation(*own, count);
            }
        }
    }
}

/// The counters of forgotten tables, for the totals and for when they are loaded again.
#[derive(Default)]
pub struct RetiredStats {
    /// By the stem of their keys.
    tables: HashMap<Key, Box<Stats>>,
    /// The sum of those that there was no room for.
    others: Stats,
}

impl RetiredStats {
    pub fn insert(&mut self, stem: &Key, stats: &Stats) {
        if self.tables.len() < MOST_RETIRED_TABLES {
            self.tables.insert(stem.clone(), Box::new(stats.clone()));
        } else {
            self.others.absorb(stats);
        }
    }

    pub fn take(&mut self, stem: &[u8]) -> Stats {
        self.tables.remove(stem).map(|stats| *stats).unwrap_or_default()
    }

    pub fn get_mut(&mut self, stem: &[u8]) -> Option<&mut Stats> {
        self.tables.get_mut(stem).map(Box::as_mut)
    }

    pub fn total_with<'a>(&'a self, loaded: impl Iterator<Item = &'a Stats>) -> Stats {
        let mut total = self.others.clone();
        loaded.chain(self.tables.values().map(Box::as_ref)).for_each(|own| total.absorb(own));
        total
    }
}
