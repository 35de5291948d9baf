//! What a change drops: rows where it names them, and the whole table in doubt.

use super::absences::Absences;
use super::aliases::Aliases;
use super::chores::Chores;
use super::interest_index::Touched;
use super::judge::Judge;
use super::recent_changes::KnownChange;
use super::reloads::RELOAD_DELAY;
use super::{Count, Coverage, Reason, Removal, SavedId, Stamp, Store, Table, reloading, spelling};
use crate::base::Clock;
use crate::schema::{Key, Mark, Note, OnChange, Spelling};

const MOST_MASKS: usize = 50_000;
const MOST_DOUBTS: usize = 100_000;
/// A change of more rows than this is remembered as one change to the whole table.
const MOST_SEPARATE_ROWS: usize = 128;
/// A change that concerns more results than this drops all of the query's, which takes constant time.
const MOST_EVICTED_RESULTS: usize = 2000;

/// How far the eviction of a row that a client names has got.
#[derive(Clone, Copy)]
pub struct Invalidation {
    pub was_cached: bool,
    /// Whether the row may still be cached under a spelling that only MySQL can tell.
    pub is_open: bool,
}

/// What evicting from one table uses.
pub struct Evictor<'a> {
    pub table: &'a mut Table,
    pub judge: Judge<'a>,
    pub clock: &'a Clock,
    pub absences: &'a mut Absences,
    pub aliases: &'a Aliases,
    pub chores: &'a mut Chores,
}

impl Evictor<'_> {
    /// The keys are spelled as the rows store them.
    pub fn evict_rows(&mut self, store: &mut dyn Store, keys: &[Key], mark: Mark, has_new_keys: bool) {
        let change = KnownChange { at: self.clock.event(), mark };
        if has_new_keys && self.table.def().is_collated() {
            self.table.changes_mut().add_new_key(change);
        }
        if keys.len() > MOST_SEPARATE_ROWS {
            self.table.changes_mut().add_table(change);
        } else {
            keys.iter().for_each(|key| self.table.changes_mut().add_row(spelling::fingerprint(key), change));
        }
        for key in keys {
            let was_cached = self.remove(store, key);
            self.reload_if_wanted(key, was_cached);
        }
    }

    /// Evicts those of a query's results that changed rows touch. `reason` says why a value was unknown.
    pub fn evict_touched(&mut self, store: &mut dyn Store, touched: &[Touched], mark: Mark, reason: Reason) {
        let mut alive: Vec<&Touched> = touched.iter().filter(|own| self.table.index().holds(&own.result)).collect();
        // Where a result is touched both for certain and by a guess, the certain one is kept.
        alive.sort_by_key(|own| (&own.result.key, own.is_guess));
        alive.dedup_by_key(|own| &own.result.key);
        let has_guess = alive.iter().any(|own| own.is_guess);
        if alive.len() > MOST_EVICTED_RESULTS {
            return drop_table(
                self.table,
                mark,
                if has_guess { reason } else { Reason::Overflow },
                self.clock,
                self.chores,
            );
        }
        let guessed = alive.into_iter().filter(|own| self.remove(store, &own.result.key) && own.is_guess).count();
        if has_guess {
            self.table.stats_mut().add_guesses(reason, guessed);
        }
    }

    pub fn evict_spellings(&mut self, store: &mut dyn Store, keys: &[Key], mark: Mark) {
        // Until the change is visible, a read under any spelling may have missed it.
        self.table.changes_mut().add_table(KnownChange { at: self.clock.event(), mark });
        let now = self.clock.now();
        for key in keys {
            // An entry that was read after the statement may be a new row, beside the old one in another spelling.
            let is_sole =
                store.stamp(key).is_some_and(|stamp| self.judge.precedes_unapplied(self.table, key, stamp, now));
            if self.evict_named(store, key, is_sole).is_open {
                self.finish_invalidating(store, key, None);
            }
        }
    }

    pub fn end_absences(&mut self, mark: Mark) {
        self.table.changes_mut().add_new_key(KnownChange { at: self.clock.event(), mark });
    }

    /// Kills the entries that have one of the notes, and leaves it to the sweep to delete them.
    pub fn evict_descendants(&mut self, notes: &[Note], mark: Mark, has_new_keys: bool) {
        let change = KnownChange { at: self.clock.event(), mark };
        if has_new_keys {
            self.table.changes_mut().add_new_key(change);
            self.chores.report_gap(self.table);
        }
        for &note in notes.iter().chain([&Note::ANY]) {
            self.table.changes_mut().add_ancestor(note, change);
            if self.table.validity_mut().doubts_mut().doubt(note, change.at) {
                self.chores.note_saved_change(SavedId::Loaded(self.table.id()));
                self.chores.request_sweep();
            }
        }
        if self.table.validity().doubts().len() > MOST_DOUBTS {
            drop_table(self.table, mark, Reason::Overflow, self.clock, self.chores);
        }
    }

    /// For an entry that a cascade has reached, this is the first time that its key is known.
    pub fn survives_sweep(&mut self, key: &[u8], stamp: Stamp) -> bool {
        let now = self.clock.now();
        if self.judge.read_at(self.table, key, stamp, now).is_some() {
            self.table.validity_mut().doubts_mut().add_in_use(&stamp.notes);
            return true;
        }
        if self.judge.is_dead_only_by_cascade(self.table, key, stamp, now) {
            self.table.stats_mut().add(Count::RowsEvicted);
            self.reload_if_wanted(key, true);
        }
        false
    }

    /// Evicts a row that a client names, as far as that can be done without MySQL.
    pub fn begin_invalidating(&mut self, store: &mut dyn Store, key: &Key) -> Invalidation {
        self.evict_named(store, key, true)
    }

    /// `is_sole` says that an entry at `key` shows that no other spelling of the row is cached.
    fn evict_named(&mut self, store: &mut dyn Store, key: &Key, is_sole: bool) -> Invalidation {
        let change = KnownChange::unlogged(self.clock.event());
        let is_collated = self.table.def().is_collated();
        self.table.changes_mut().add_row(spelling::fingerprint(key), change);
        if is_collated {
            self.table.changes_mut().add_new_key(change);
        }
        let mut outcome = Invalidation { was_cached: self.remove_alive(store, key), is_open: false };
        if is_collated && !(outcome.was_cached && is_sole) {
            // The row may be cached, or on its way, under another spelling.
            self.table.changes_mut().add_row(spelling::EXOTIC, change);
            outcome.was_cached |= self.evict_class(store, key);
            outcome.is_open = spelling::is_exotic(self.table.def(), key) || self.table.exotic_keys().may_have_any();
        }
        self.reload_if_wanted(key, outcome.was_cached);
        outcome
    }

    /// Evicts the rest for an `Invalidation` that is open. Without a `spelling`, that is every row which the key could
    /// name. Returns the keys that it has found, and whether one was cached.
    pub fn finish_invalidating(
        &mut self,
        store: &mut dyn Store,
        key: &Key,
        spelling: Option<&Spelling>,
    ) -> (Vec<Key>, bool) {
        let is_exotic = spelling::is_exotic(self.table.def(), key);
        if is_exotic && spelling.is_none() {
            drop_table(self.table, Mark::default(), Reason::Spelling, self.clock, self.chores);
            return (Vec::new(), false);
        }
        let mut keys = spelling.and_then(|spelling| self.table.exotic_keys().at(spelling.point)).unwrap_or_else(|| {
            self.table.exotic_keys_mut().clear();
            self.mask(spelling::EXOTIC);
            Vec::new()
        });
        let mut was_cached = false;
        for key in &keys {
            was_cached |= self.remove_alive(store, key);
        }
        if let Some(plain) = spelling.and_then(|spelling| spelling.plain.as_ref()).filter(|_| is_exotic) {
            was_cached |= self.evict_class(store, plain);
            keys.extend(self.aliases.all_spellings(self.table, plain));
        }
        // Under a collation that heeds accents or letter case, a mirror may have lost rows that the key does not name.
        for key in keys.iter().chain([key]) {
            self.reload_if_wanted(key, was_cached);
        }
        (keys, was_cached)
    }

    /// Evicts the key's known spellings, and all that fold as it does. Returns whether one was cached.
    fn evict_class(&mut self, store: &mut dyn Store, key: &Key) -> bool {
        let was_cached = self.remove_spellings(store, key);
        let class = self.table.def().as_table().map(|def| spelling::class(def, key));
        if let Some(class) = class.filter(|&class| class != spelling::EXOTIC) {
            self.mask(class);
        }
        was_cached
    }

    /// Deletes the row at `key` and under the other spellings that are known. Returns whether one was cached.
    pub fn remove_spellings(&mut self, store: &mut dyn Store, key: &Key) -> bool {
        let mut was_cached = false;
        for key in self.aliases.all_spellings(self.table, key) {
            was_cached |= self.remove_alive(store, &key);
        }
        was_cached
    }

    /// Like `remove`, but a dead entry counts as none.
    fn remove_alive(&mut self, store: &mut dyn Store, key: &[u8]) -> bool {
        let read = store.stamp(key).and_then(|stamp| self.judge.read_at(self.table, key, stamp, self.clock.now()));
        self.remove(store, key);
        read.is_some()
    }

    /// Returns whether there was an entry.
    pub fn remove(&mut self, store: &mut dyn Store, key: &[u8]) -> bool {
        forget_copies(store, self.absences, key);
        if !self.table.validity().has_entries() {
            return false;
        }
        self.table.index_mut().remove(key);
        match store.remove(key) {
            Removal::Missing => false,
            Removal::Removed => {
                self.table.stats_mut().add(Count::RowsEvicted);
                true
            }
            Removal::Refused => {
                self.chores.request_sweep();
                self.mask(spelling::fingerprint(key));
                store.stamp(key).is_some()
            }
        }
    }

    /// Kills the entries with this fingerprint or class without touching the store.
    fn mask(&mut self, fingerprint: u64) {
        let at = self.clock.event();
        self.table.changes_mut().add_row(fingerprint, KnownChange::unlogged(at));
        if self.table.validity().has_entries() {
            self.table.validity_mut().mask(fingerprint, at);
            self.chores.note_saved_change(SavedId::Loaded(self.table.id()));
            // Replicas and the next run can use none of the table's older entries until a sweep has lifted the mask.
            if *self.table.coverage() == Coverage::Binlog {
                self.chores.request_save();
                self.chores.request_sweep();
            }
        }
        let masks = self.table.validity().mask_count();
        if masks > MOST_MASKS / 4 {
            self.chores.request_sweep();
        }
        if masks > MOST_MASKS {
            drop_table(self.table, Mark::default(), Reason::Overflow, self.clock, self.chores);
        }
    }

    /// Schedules what the table's policy asks for after a row has changed.
    fn reload_if_wanted(&mut self, key: &[u8], was_cached: bool) {
        if self.table.is_mirror() || (was_cached && self.table.on_change() == OnChange::Refresh) {
            reloading::schedule(self.table, key, self.clock.now().after(RELOAD_DELAY), self.judge, self.chores);
        }
    }
}

/// Ends what is known of a key outside the store: clients' copies, and its absence.
pub fn forget_copies(store: &mut dyn Store, absences: &mut Absences, key: &[u8]) {
    store.touch(key);
    absences.remove(key);
}

/// Drops all of a table's entries at once. The sweep frees their memory.
pub fn drop_table(table: &mut Table, mark: Mark, reason: Reason, clock: &Clock, chores: &mut Chores) {
    let at = clock.shared_event();
    table.changes_mut().add_table(KnownChange { at, mark });
    table.stats_mut().add_broad(reason);
    table.exotic_keys_mut().clear();
    if table.validity_mut().drop_all(at) {
        table.stats_mut().set_unswept(Some(reason));
        chores.request_sweep();
    }
    if table.is_saved() {
        chores.note_saved_change(SavedId::Loaded(table.id()));
    }
    // Whoever replays the binlog repeats only the drops that have a mark in it.
    if mark == Mark::default() && table.coverage().is_watched() {
        chores.request_save();
    }
    if table.indexed_results() > 0 {
        chores.free_later(std::mem::take(table.index_mut()));
    }
    if !matches!(reason, Reason::Flush | Reason::Settings) {
        chores.report_gap(table);
    }
}

/// Drops the entries that no feed watches, as SYNC must.
pub fn drop_unwatched(table: &mut Table, clock: &Clock, chores: &mut Chores) {
    // Even a table with a feed can hold some: from before it had the feed, or that no lock has proven.
    if table.validity_mut().drop_unwatched(clock.shared_event()) {
        chores.request_sweep();
    }
    if !table.coverage().is_watched() {
        table.feed_mut().doubt_definition();
        drop_table(table, Mark::default(), Reason::Sync, clock, chores);
    }
}
