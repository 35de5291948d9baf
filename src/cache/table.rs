//! One loaded table or query: its definition, and the owners of each part of its state.

use super::Count;
use std::borrow::Cow;
use std::time::Duration;

use crate::base::Tick;
use crate::config::Rules;
use crate::schema::{Definition, OnChange, TableId};

use super::exotic_keys::ExoticKeys;
use super::misses::Misses;
use super::payoff::Payoff;
use super::recent_changes::RecentChanges;
use super::reloads::Reloads;
use super::result_index::ResultIndex;
use super::stats::Counters;
use super::table_feed::TableFeed;
use super::validity::Validity;
use super::{Coverage, Timings, spelling};

pub struct Table {
    id: TableId,
    def: Definition,
    fingerprint: u64,
    name_fingerprint: u64,
    is_bypassed: bool,
    feed: TableFeed,
    validity: Validity,
    changes: RecentChanges,
    exotic_keys: ExoticKeys,
    misses: Misses,
    reloads: Reloads,
    index: ResultIndex,
    stats: Counters,
    timings: Timings,
    explanation: Box<str>,
    payoff: Payoff,
}

impl Table {
    pub(super) fn new(
        id: TableId,
        def: Definition,
        feed: TableFeed,
        stats: Counters,
        rules: &Rules,
        now: Tick,
    ) -> Self {
        Self {
            id,
            fingerprint: def.fingerprint(),
            name_fingerprint: spelling::name_fingerprint(&def.name()),
            is_bypassed: rules.bypasses(&def),
            feed,
            validity: Validity::new(now),
            changes: RecentChanges::default(),
            exotic_keys: ExoticKeys::default(),
            misses: def.as_query().map_or_else(Misses::batched, |query| Misses::of_query(query)),
            reloads: Reloads::default(),
            index: ResultIndex::default(),
            stats,
            timings: Timings::default(),
            explanation: def.as_query().map(|query| query.explanations().join("; ")).unwrap_or_default().into(),
            payoff: Payoff::default(),
            def,
        }
    }

    pub fn def(&self) -> &Definition {
        &self.def
    }

    pub fn coverage(&self) -> &Coverage {
        self.feed.coverage()
    }

    pub fn may_use_hooks(&self) -> bool {
        self.feed.may_use_hooks()
    }

    /// Whether it may have hooks, and no probe has said yet if it does.
    pub fn awaits_probe(&self) -> bool {
        self.feed.awaits_probe()
    }

    /// When a probe last found the hooks working.
    pub fn hooks_current(&self) -> Tick {
        self.feed.hooks_current()
    }

    /// The time up to which the definition is known to be right.
    pub fn definition_known(&self, binlog_current: Tick) -> Tick {
        self.feed.definition_known(binlog_current)
    }

    /// Whether its reads go to MySQL, and nothing is stored.
    pub fn is_bypassed(&self) -> bool {
        self.is_bypassed
    }

    /// What the catalog asks for after a change. A query's results are only ever evicted.
    pub fn on_change(&self) -> OnChange {
        self.def.as_table().map_or(OnChange::Invalidate, |table| table.policy.on_change)
    }

    /// A table without a feed is not mirrored, whatever its policy says.
    pub fn is_mirror(&self) -> bool {
        self.on_change() == OnChange::Mirror && self.coverage().is_watched() && !self.is_bypassed
    }

    /// When all of its entries were last dropped.
    pub fn last_dropped(&self) -> Tick {
        self.validity.floor()
    }

    pub fn stats(&self) -> &Counters {
        &self.stats
    }

    pub fn timings(&self) -> &Timings {
        &self.timings
    }

    /// For a query: which changes evict which of its results, and why.
    pub fn invalidation(&self) -> Cow<'_, str> {
        match self.coverage() {
            Coverage::Binlog => Cow::Borrowed(&self.explanation),
            Coverage::None(problem) => format!("no feed: {problem}").into(),
            _ => "timed: max_stale_ms keeps each result whatever changes".into(),
        }
    }

    /// Whether it is a shape that stores only a sample of its results.
    pub fn is_sparing(&self) -> bool {
        self.payoff.is_sparing()
    }

    /// Counts one more result that could be stored, and says whether to store it.
    pub(super) fn is_worth_storing(&mut self) -> bool {
        self.def.shape().is_none() || self.payoff.admits(self.stats.get(Count::Hits))
    }

    pub fn indexed_results(&self) -> usize {
        self.index.len()
    }

    pub fn reloading(&self) -> usize {
        self.reloads.len()
    }

    /// How many of its rows one batch should ask for.
    pub fn batch_size(&self) -> usize {
        self.misses.batch_size()
    }

    pub fn queued(&self) -> usize {
        self.misses.queued()
    }

    pub(super) fn id(&self) -> TableId {
        self.id
    }

    /// See `Definition::fingerprint`.
    pub(super) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(super) fn name_fingerprint(&self) -> u64 {
        self.name_fingerprint
    }

    /// Whether it is a query whose results are kept for a set time.
    pub(super) fn is_timed(&self) -> bool {
        self.def.as_query().is_some_and(|query| query.is_timed)
    }

    /// Whether replicas and later runs may serve its entries.
    pub(super) fn is_saved(&self) -> bool {
        *self.coverage() == Coverage::Binlog || self.is_timed()
    }

    /// Whether its entries note their rows' ancestors.
    pub(super) fn takes_notes(&self) -> bool {
        self.def.as_table().is_some_and(|def| !def.lineage.hops.is_empty())
    }

    /// Returns whether that changes it.
    pub(super) fn update_bypass(&mut self, rules: &Rules) -> bool {
        let is_bypassed = rules.bypasses(&self.def);
        std::mem::replace(&mut self.is_bypassed, is_bypassed) != is_bypassed
    }

    pub(super) fn record_batch(&mut self, keys: usize, took: Duration, now: Tick) {
        self.timings.record_batch(keys, took, now);
    }

    /// Whether it has no read queued, out or planned, and no change to forget.
    pub(super) fn is_at_rest(&self) -> bool {
        self.queued() == 0 && self.misses.oldest_read().is_none() && self.reloading() == 0 && !self.changes.has_rows()
    }

    pub(super) fn feed(&self) -> &TableFeed {
        &self.feed
    }

    pub(super) fn feed_mut(&mut self) -> &mut TableFeed {
        &mut self.feed
    }

    pub(super) fn validity(&self) -> &Validity {
        &self.validity
    }

    pub(super) fn validity_mut(&mut self) -> &mut Validity {
        &mut self.validity
    }

    pub(super) fn changes(&self) -> &RecentChanges {
        &self.changes
    }

    pub(super) fn changes_mut(&mut self) -> &mut RecentChanges {
        &mut self.changes
    }

    pub(super) fn exotic_keys(&self) -> &ExoticKeys {
        &self.exotic_keys
    }

    pub(super) fn exotic_keys_mut(&mut self) -> &mut ExoticKeys {
        &mut self.exotic_keys
    }

    pub(super) fn misses(&self) -> &Misses {
        &self.misses
    }

    pub(super) fn misses_mut(&mut self) -> &mut Misses {
        &mut self.misses
    }

    pub(super) fn reloads(&self) -> &Reloads {
        &self.reloads
    }

    pub(super) fn reloads_mut(&mut self) -> &mut Reloads {
        &mut self.reloads
    }

    pub(super) fn index(&self) -> &ResultIndex {
        &self.index
    }

    pub(super) fn index_mut(&mut self) -> &mut ResultIndex {
        &mut self.index
    }

    pub(super) fn stats_mut(&mut self) -> &mut Counters {
        &mut self.stats
    }
}
