//! The cache as the runtime sees it. Each method hands the state that a step needs to the module that does the step.

use std::mem::take;
use std::time::Duration;

use super::absences::Absences;
use super::aliases::Aliases;
use super::chores::Chores;
use super::doubts::Doubts;
use super::eviction::{self, Evictor};
use super::feeds::Feeds;
use super::interest_index::{InterestIndex, Taken};
use super::judge::{Judge, ReadResult};
use super::lookup::Lookup;
use super::misses::{Misses, Readers};
use super::open_changes::OpenChanges;
use super::recent_changes::KnownChange;
use super::registry::Registry;
use super::saved::Offers;
use super::shard::Shard;
use super::stats::Tally;
use super::storing::Storer;
use super::table_feed::TableFeed;
use super::turns::Turns;
use super::{
    Announcer, Answer, Batch, BinlogState, CopyAge, Count, Coverage, Fetched, Found, Invalidation, Proof, RangeRead,
    Reason, Reread, SavedChanges, SavedId, SavedTable, Stamp, Stats, Store, Table, Ticket, Timings, Tolerance,
    UnplacedKeys, batches, reloading,
};
use crate::base::error::Result;
use crate::base::{Clock, HashSet, Problem, Shares, Tick, Usage};
use crate::config::Rules;
use crate::schema::{ChangedRows, Definition, Key, Mark, Name, Note, Point, Row, Slots, Spelling, TableId, TableName};

/// Of the tables that are forgotten together, this many are cleared away at once, and the rest by `take_forgotten`.
const MOST_CLEARED_AT_ONCE: usize = 64;

pub struct Cache {
    clock: Clock,
    rules: Rules,
    feeds: Feeds,
    shard: Shard,
    tables: Registry,
    turns: Turns,
    open_changes: OpenChanges,
    absences: Absences,
    aliases: Aliases,
    interests: InterestIndex,
    offers: Offers,
    tally: Tally,
    timings: Timings,
    chores: Chores,
}

impl Cache {
    pub fn new(clock: Clock, rules: Rules, binlog: BinlogState) -> Self {
        Self {
            clock,
            feeds: Feeds::new(binlog),
            shard: Shard::default(),
            tables: Registry::default(),
            turns: Turns::default(),
            open_changes: OpenChanges::default(),
            absences: Absences::new(rules.memory),
            aliases: Aliases::new(rules.memory),
            interests: InterestIndex::default(),
            offers: Offers::default(),
            tally: Tally::default(),
            timings: Timings::default(),
            chores: Chores::new(),
            rules,
        }
    }

    /// Drops everything for `reason`, and gives an empty cache. It takes over only what is not about one connection to
    /// MySQL: the counters, the open changes, and the history of the cluster's slots.
    pub fn successor(&mut self, rules: Rules, binlog: BinlogState, reason: Reason) -> Self {
        self.restart_feed(binlog.clone(), reason);
        Self {
            shard: take(&mut self.shard),
            // They are all forgotten, but some may be left to clear away.
            tables: take(&mut self.tables),
            // Its listings are dead now, and are freed a few at a time.
            interests: take(&mut self.interests),
            open_changes: take(&mut self.open_changes),
            tally: take(&mut self.tally),
            chores: self.chores.successor(),
            ..Self::new(self.clock.clone(), rules, binlog)
        }
    }

    fn judge(&self) -> Judge<'_> {
        Judge::new(&self.rules, &self.feeds, &self.shard)
    }

    fn evictor(&mut self, id: TableId) -> Option<Evictor<'_>> {
        let Self { clock, rules, feeds, shard, tables, absences, aliases, chores, .. } = self;
        Some(Evictor {
            table: tables.get_mut(id)?,
            judge: Judge::new(rules, feeds, shard),
            clock,
            absences,
            aliases,
            chores,
        })
    }

    /// For the results of a read that found the watermark at `visible`.
    fn storer(&mut self, id: TableId, visible: Mark) -> Option<Storer<'_>> {
        let Self {
            clock, rules, feeds, shard, tables, open_changes, absences, aliases, interests, turns, chores, ..
        } = self;
        // A restart of the feed forgets all tables and numbers marks anew, so a forgotten table's mark is ignored.
        let table = tables.get_mut(id)?;
        feeds.raise_watermark(visible);
        let judge = Judge::new(rules, feeds, shard);
        Some(Storer { table, judge, clock, open_changes, absences, aliases, interests, turns, chores })
    }

    // Time, settings and feeds.

    pub fn now(&self) -> Tick {
        self.clock.now()
    }

    pub fn set_memory(&mut self, shares: Shares) {
        self.rules.memory = shares;
        self.absences.set_memory(shares);
        self.aliases.set_memory(shares);
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.set_memory(rules.memory);
        if std::mem::replace(&mut self.rules, rules).bypass == self.rules.bypass {
            return;
        }
        for table in self.tables.iter_mut() {
            match (table.update_bypass(&self.rules), table.is_bypassed()) {
                // Whoever turns the bypass on may not trust what is cached.
                (true, true) => {
                    eviction::drop_table(table, Mark::default(), Reason::Settings, &self.clock, &mut self.chores)
                }
                (true, false) => self.chores.report_gap(table),
                (false, _) => {}
            }
        }
    }

    pub fn binlog(&self) -> &BinlogState {
        self.feeds.binlog()
    }

    pub fn binlog_current(&self) -> Tick {
        self.feeds.binlog_current()
    }

    /// Every commit that returned before `as_of` has been applied from the binlog.
    pub fn advance_binlog(&mut self, as_of: Tick) {
        self.feeds.advance_binlog(as_of);
    }

    /// Nothing counts as current until `advance_binlog` is called again.
    pub fn doubt_binlog(&mut self) {
        self.feeds.doubt_binlog();
    }

    /// The address still led to the server that the entries come from at this time.
    pub fn confirm_address(&mut self, at: Tick) {
        self.feeds.confirm_address(at);
    }

    pub fn raise_watermark(&mut self, visible: Mark) {
        self.feeds.raise_watermark(visible);
    }

    /// Starts from nothing, with the binlog in this state. Marks from before mean nothing afterwards.
    pub fn restart_feed(&mut self, binlog: BinlogState, reason: Reason) {
        self.forget_many(self.ids(), reason);
        self.chores.set_next_reload(None);
        self.feeds.restart(binlog);
    }

    pub fn set_slots(&mut self, slots: Slots) {
        if self.shard.set_slots(slots, &self.clock) {
            self.chores.request_sweep();
            self.chores.note_all_saved_changed();
            self.chores.request_save();
            self.tables.iter().for_each(|table| self.chores.report_gap(table));
        }
    }

    /// Whether calls for the key's id come to this shard. Nothing is remembered about any other.
    pub fn is_home_of(&self, key: &[u8]) -> bool {
        self.shard.is_home_of(key)
    }

    // Loaded tables.

    pub fn table_id(&self, label: &[u8]) -> Option<TableId> {
        self.tables.with_label(label)
    }

    /// The table or query whose keys start with `stem`.
    pub fn owner_of(&self, stem: &[u8]) -> Option<TableId> {
        self.tables.with_stem(stem)
    }

    /// Whether any query is loaded, of whatever kind.
    pub fn has_queries(&self) -> bool {
        self.tables.has_queries()
    }

    pub fn table(&self, id: TableId) -> Option<&Table> {
        self.tables.get(id)
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &Table)> {
        self.tables.iter().map(|table| (table.id(), table))
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.tables.ids().collect()
    }

    pub fn id_of(&self, name: &Name) -> Option<TableId> {
        self.tables.with_name(name)
    }

    /// The definitions that have the table or view among their sources. Some may have been forgotten.
    pub fn made_from<'a>(&'a self, name: &TableName) -> impl Iterator<Item = TableId> + use<'a> {
        self.tables.made_from(name)
    }

    /// The tables whose feed may be the binlog.
    pub fn followed_ids(&self) -> Vec<TableId> {
        self.tables.ids_where(|table| self.follows(table.def()))
    }

    pub fn follows(&self, def: &Definition) -> bool {
        match def {
            Definition::Table(table) => table.policy.feed.unwrap_or(self.rules.feed).allows_binlog(),
            Definition::Query(query) => !query.is_timed,
        }
    }

    /// The queries that a change to the table can affect, with their coverage. Those that are kept for a set time
    /// are left out.
    pub fn dependents(&self, name: &TableName) -> impl Iterator<Item = (TableId, &Coverage)> {
        self.tables.dependents(name).map(|query| (query.id(), query.coverage()))
    }

    /// Starts serving a table or query whose definition was asked for at `asked`.
    ///
    /// `watch` makes the feed report its changes, and returns the last transaction that the feed may have let pass
    /// unreported. Nothing is stored until that one is visible.
    pub fn adopt(&mut self, def: Definition, asked: Tick, watch: impl FnOnce(TableId) -> Mark) -> TableId {
        if let Some(earlier) = self.tables.leaving_with_stem(def.stem()) {
            self.clear_away(earlier);
        }
        let (id, now) = (self.tables.new_id(), self.clock.event());
        let coverage = Coverage::of(&def, self.rules.feed, self.binlog());
        let may_use_hooks = !self.feeds.is_replica() && coverage.leaves_room_for_hooks(&def, self.rules.feed);
        let (feed, stats) = (TableFeed::new(coverage, may_use_hooks, asked), self.tally.take_counters(def.stem()));
        let mut table = Table::new(id, def, feed, stats, &self.rules, now);
        table.changes_mut().add_table(KnownChange { at: now, mark: watch(id) });
        self.tables.insert(table);
        self.inherit(id);
        self.chores.note_saved_change(SavedId::Loaded(id));
        self.chores.request_save();
        id
    }

    /// Records that a definition asked for at `asked` was the one in use.
    pub fn confirm(&mut self, id: TableId, asked: Tick) {
        if let Some(table) = self.tables.get_mut(id) {
            table.feed_mut().confirm_definition(asked);
        }
    }

    /// Drops a table's entries and its definition.
    pub fn forget(&mut self, id: TableId, reason: Reason) {
        self.forget_many(vec![id], reason);
    }

    pub fn forget_many(&mut self, ids: Vec<TableId>, reason: Reason) {
        self.tables.start_removing(&ids, reason);
        for &id in &ids {
            self.chores.note_saved_change(SavedId::Loaded(id));
            self.chores.request_save();
        }
        let with_misses: Vec<_> = self.turns.ids().filter(|&id| self.tables.get(id).is_none()).collect();
        for id in ids.into_iter().take(MOST_CLEARED_AT_ONCE).chain(with_misses) {
            self.clear_away(id);
        }
    }

    /// Does what is left to do for a table that has been forgotten.
    fn clear_away(&mut self, id: TableId) {
        if let Some((mut table, reason)) = self.tables.finish_removing(id) {
            eviction::drop_table(&mut table, Mark::default(), reason, &self.clock, &mut self.chores);
            self.turns.leave(&table);
            self.tally.retire(table.def().stem(), table.stats());
        }
    }

    /// The next table that the feed need no longer watch. The caller must come back until there is none.
    pub fn take_forgotten(&mut self) -> Option<(TableId, Definition)> {
        if let Some(id) = self.tables.next_leaving() {
            self.clear_away(id);
        }
        self.tables.take_forgotten()
    }

    // Hits.

    /// Looks for a servable entry, using `read` to get one from the store.
    pub fn find<E>(
        &mut self,
        id: TableId,
        key: &[u8],
        tolerance: Tolerance,
        now: Tick,
        read: impl FnMut(&[u8]) -> Option<(Stamp, E)>,
    ) -> Found<E> {
        let Self { rules, feeds, shard, tables, absences, aliases, chores, .. } = self;
        let Some(table) = tables.get_mut(id) else { return Found::Unknown };
        Lookup { table, judge: Judge::new(rules, feeds, shard), absences, aliases, chores }
            .find(key, tolerance, now, read)
    }

    /// Whether a copy of a row that is kept outside the cache may answer a call that arrived at `arrived`.
    pub fn may_serve_copy(&self, id: TableId, copy: CopyAge, arrived: Tick, tolerance: Tolerance) -> bool {
        self.judge().may_serve_copy(self.table(id), copy, arrived, tolerance)
    }

    /// Whether the entry is one that this process stored or inherited, and has not dropped.
    pub fn holds(&self, id: TableId, key: &[u8], stamp: Stamp) -> bool {
        self.read_at(id, key, stamp).is_some()
    }

    /// When an entry that the cache `holds` was read.
    pub fn read_at(&self, id: TableId, key: &[u8], stamp: Stamp) -> Option<Tick> {
        self.judge().read_at(self.table(id)?, key, stamp, self.now())
    }

    /// The entry shows every commit that returned before this.
    pub fn proven_until(&self, id: TableId, stamp: Stamp) -> Tick {
        let now = self.now();
        self.table(id).map_or(Tick::default(), |table| now.before(self.judge().staleness(table, stamp, now)))
    }

    pub fn remembers_absence(&self, id: TableId, key: &[u8]) -> bool {
        let absence = self.table(id).zip(self.absences.peek(key));
        absence.is_some_and(|(table, stamp)| self.judge().is_absence_alive(table, stamp, self.now()))
    }

    /// The key of the row that `key` is known to find, if it is spelled differently.
    pub fn own_spelling(&self, id: TableId, key: &[u8]) -> Option<&Key> {
        self.aliases.peek(id, key)
    }

    // Misses.

    fn queues(&self) -> impl Iterator<Item = &Misses> {
        self.turns.ids().filter_map(|id| self.table(id)).map(Table::misses)
    }

    /// Refuses misses that would overfill the queue.
    pub fn check_room(&self, id: TableId, keys: usize) -> Result<()> {
        batches::check_room(
            self.queues(),
            self.table(id).map_or(0, Table::queued),
            keys,
            self.rules.memory.queued_ids(),
        )
    }

    /// Asks for a row from MySQL.
    pub fn want(&mut self, id: TableId, key: Key, ticket: Ticket, wants_fresh: bool, deadline: Tick) {
        let Some(table) = self.tables.get_mut(id) else { return self.turns.add_orphan(ticket) };
        table.stats_mut().add(Count::Misses);
        let readers = Readers { tickets: [ticket].into(), deadline, wants_fresh, is_reload: false };
        batches::enqueue(table, key, readers, Judge::new(&self.rules, &self.feeds, &self.shard), &mut self.turns);
    }

    /// The call no longer needs the row, so it is not read unless someone else does.
    pub fn withdraw(&mut self, id: TableId, key: &[u8], ticket: Ticket) {
        if let Some(table) = self.tables.get_mut(id) {
            table.misses_mut().withdraw(key, ticket);
        }
    }

    pub fn has_waiting_misses(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Whether background reads should give way. They do not for the misses of a table that is locked or slow.
    pub fn has_moving_misses(&self) -> bool {
        let now = self.now();
        self.queues().any(|misses| !misses.is_held_up(now))
    }

    /// Whether the queued misses should wait for those that are arriving in the same turn of the event loop.
    pub fn expects_more_misses(&self) -> bool {
        self.has_waiting_misses() && !self.queues().any(Misses::has_full_batch)
    }

    /// Whether some queued misses could go out now. If not, the end of a batch will send them.
    pub fn may_send_misses(&self) -> bool {
        let now = self.now();
        self.queues().any(|misses| misses.may_send(&self.rules, now))
    }

    /// The next batch to send, if some table has misses, may send them, and `is_admitted` to a connection.
    pub fn next_batch(&mut self, is_admitted: impl Fn(&Definition) -> bool) -> Option<Batch> {
        let judge = Judge::new(&self.rules, &self.feeds, &self.shard);
        for _ in 0..self.turns.len() {
            let table = self.tables.get_mut(self.turns.pop()?)?;
            if !is_admitted(table.def()) {
                self.turns.join(table);
                continue;
            }
            let start = self.feeds.start_read(self.clock.event());
            let batch = batches::next(table, start, &self.rules, judge, &self.open_changes, &self.aliases);
            self.turns.join(table);
            if batch.is_some() {
                return batch;
            }
        }
        None
    }

    /// Has slow queries run again early, for callers who could not wait for two runs in a row.
    pub fn queue_backups(&mut self, ids: impl Iterator<Item = TableId>) {
        let judge = Judge::new(&self.rules, &self.feeds, &self.shard);
        for id in ids {
            if let Some(table) = self.tables.get_mut(id) {
                batches::queue_backups(table, &self.rules, judge, &mut self.turns, self.clock.now());
            }
        }
    }

    /// Stops counting a batch as running before its result is settled, so that MySQL can work on the next meanwhile.
    pub fn end_query(&mut self, batch: &Batch, usage: Usage) {
        if let Some(table) = self.tables.get_mut(batch.table) {
            table.misses_mut().note_answered(batch.sent, self.clock.now());
            table.misses_mut().size_mut().note_read(batch.keys.len(), self.clock.since(batch.sent), usage, &self.rules);
        }
    }

    /// Takes a batch's result, stores what may be stored, and gives each of its readers to `answer`.
    pub fn settle(
        &mut self,
        store: &mut dyn Store,
        batch: &Batch,
        fetched: Fetched,
        answer: impl FnMut(Ticket, Answer),
    ) {
        let now = self.now();
        let Some(table) = self.tables.get_mut(batch.table) else { return };
        table.record_batch(batch.keys.len(), now.since(batch.sent), now);
        self.timings.record_batch(batch.keys.len(), now.since(batch.sent), now);
        let (found, proof) = match fetched {
            Fetched::Rows { found, visible, free } => {
                if batch.wants_recheck {
                    table.feed_mut().confirm_definition(batch.sent);
                }
                (found, Proof { visible, free: free.into_iter().collect() })
            }
            Fetched::Outdated => return self.forget(batch.table, Reason::Ddl),
            Fetched::Failed(error) => {
                table.stats_mut().add_many(Count::QueryErrors, (!error.is_unread()).into());
                (vec![Err(error); batch.keys.len()], Proof { visible: Mark::default(), free: HashSet::default() })
            }
        };
        if let Some(mut storer) = self.storer(batch.table, proof.visible) {
            storer.settle_batch(store, batch, found, &proof, answer);
        }
    }

    /// Readers whose table was forgotten, and who must start again.
    pub fn take_orphans(&mut self) -> Vec<Ticket> {
        self.turns.take_orphans()
    }

    // Reads that no client waits for.

    /// No reload is due before this.
    pub fn next_reload(&self) -> Option<Tick> {
        self.chores.next_reload()
    }

    /// Queues a batch of due reloads for each table that is otherwise idle.
    pub fn queue_reloads(&mut self) {
        reloading::queue_due(&mut self.tables, &mut self.turns, &mut self.chores, self.clock.now());
    }

    /// Mirrored tables with changes whose rows are not known, and which have to be read whole.
    pub fn take_gapped_mirrors(&mut self) -> impl Iterator<Item = TableName> + use<> {
        self.chores.take_gapped_mirrors().into_iter()
    }

    pub fn begin_range(&mut self, id: TableId) -> Option<RangeRead> {
        Some(batches::begin_range(self.tables.get_mut(id)?, self.feeds.start_read(self.clock.event())))
    }

    /// Stores some of a range's rows. Those that cannot be stored yet become reloads.
    pub fn settle_range(&mut self, store: &mut dyn Store, read: RangeRead, rows: &[(Key, Row)], visible: Mark) {
        if let Some(mut storer) = self.storer(read.table, visible) {
            storer.settle_range(store, rows, read.start.with_watermark(visible));
        }
    }

    pub fn end_range(&mut self, read: RangeRead) {
        self.end_read(read.table, read.start.sent);
    }

    pub fn begin_reread(&mut self, id: TableId, keys: &[Key]) -> Option<Reread> {
        let start = self.feeds.start_read(self.clock.event());
        self.tables.get_mut(id)?.misses_mut().track(start);
        Some(self.judge().plan_reread(self.table(id)?, keys, start, &self.open_changes, &self.aliases))
    }

    /// Whether what was found at `key` shows every change that is known.
    pub fn is_reread_current(&mut self, read: &Reread, proof: &Proof, key: &Key, found: Option<&(Key, Row)>) -> bool {
        let start = read.start.with_watermark(proof.visible);
        let result = ReadResult { asked: key, found, start, was_free: proof.free.contains(key) };
        self.storer(read.table, proof.visible).is_some_and(|mut storer| storer.stamp_if_current(result).is_some())
    }

    pub fn end_reread(&mut self, read: &Reread) {
        self.end_read(read.table, read.start.sent);
    }

    fn end_read(&mut self, id: TableId, sent: Tick) {
        if let Some(table) = self.tables.get_mut(id) {
            table.misses_mut().end(sent);
        }
    }

    // Changes.

    /// Evicts the rows that a logged transaction changed. The keys are spelled as the rows store them.
    pub fn evict(&mut self, store: &mut dyn Store, id: TableId, keys: &[Key], mark: Mark, has_new_keys: bool) {
        if let Some(mut evictor) = self.evictor(id) {
            evictor.evict_rows(store, keys, mark, has_new_keys);
        }
    }

    /// Evicts the results that a logged transaction may have changed.
    pub fn evict_results(&mut self, store: &mut dyn Store, changed: ChangedRows, mark: Mark, reason: Reason) {
        let Taken { mut touched, shelves } = self.interests.take_touched(&changed);
        for (shelf, is_guess) in shelves {
            for query in shelf.queries() {
                self.drop_table(query, mark, if is_guess { reason } else { Reason::Overflow });
            }
            self.chores.free_later(shelf);
        }
        self.feeds.recent_rows_mut().add(KnownChange { at: self.clock.event(), mark }, changed);
        touched.sort_by_key(|own| own.query.0);
        for of_query in touched.chunk_by(|a, b| a.query == b.query) {
            if let Some(mut evictor) = self.evictor(of_query[0].query) {
                evictor.evict_touched(store, of_query, mark, reason);
            }
        }
    }

    /// Evicts the rows that a logged statement names, in any spelling.
    pub fn evict_spellings(&mut self, store: &mut dyn Store, id: TableId, keys: &[Key], mark: Mark) {
        if let Some(mut evictor) = self.evictor(id) {
            evictor.evict_spellings(store, keys, mark);
        }
    }

    /// For a logged insert of rows whose keys are unknown.
    pub fn end_absences(&mut self, id: TableId, mark: Mark) {
        if let Some(mut evictor) = self.evictor(id) {
            evictor.end_absences(mark);
        }
    }

    /// Evicts the rows that have one of the notes. `has_new_keys` says that some may now have other ids.
    pub fn evict_descendants(&mut self, id: TableId, notes: &[Note], mark: Mark, has_new_keys: bool) {
        if let Some(mut evictor) = self.evictor(id) {
            evictor.evict_descendants(notes, mark, has_new_keys);
        }
    }

    /// Evicts a row that a client names, in any spelling, without MySQL's help.
    pub fn invalidate(&mut self, store: &mut dyn Store, id: TableId, key: &Key, by: Announcer) {
        if self.begin_invalidating(store, id, key, by).is_some_and(|outcome| outcome.is_open) {
            self.finish_invalidating(store, id, key, None, by);
        }
    }

    /// The first half of `invalidate`. If the outcome is open, `finish_invalidating` must follow.
    pub fn begin_invalidating(
        &mut self,
        store: &mut dyn Store,
        id: TableId,
        key: &Key,
        by: Announcer,
    ) -> Option<Invalidation> {
        let table = self.table(id)?;
        let keys = if table.def().is_collated() { self.aliases.all_spellings(table, key) } else { vec![key.clone()] };
        self.note_open(id, &keys, by);
        Some(self.evictor(id)?.begin_invalidating(store, key))
    }

    /// A `spelling` must come after `place_keys` for every key that was unplaced when the first half ran. Returns whether
    /// a row was cached.
    pub fn finish_invalidating(
        &mut self,
        store: &mut dyn Store,
        id: TableId,
        key: &Key,
        spelling: Option<&Spelling>,
        by: Announcer,
    ) -> bool {
        let Some(mut evictor) = self.evictor(id) else { return false };
        let (keys, was_cached) = evictor.finish_invalidating(store, key, spelling);
        self.note_open(id, &keys, by);
        was_cached
    }

    /// The caller's transaction may still be open. Where the binlog is followed, it will report the commit.
    fn note_open(&mut self, id: TableId, keys: &[Key], by: Announcer) {
        if let Some(table) = self.tables.get_mut(id).filter(|table| table.coverage().relies_on_announcements()) {
            self.open_changes.add_rows(table, keys, true, by, &self.clock);
        }
    }

    /// Some of the table's exotic keys whose points are not known.
    pub fn unplaced_keys(&self, id: TableId) -> Option<UnplacedKeys> {
        Some(self.table(id)?.exotic_keys().unplaced())
    }

    pub fn place_keys(&mut self, id: TableId, keys: &UnplacedKeys, points: &[Option<Point>]) {
        if let Some(table) = self.tables.get_mut(id) {
            table.exotic_keys_mut().place(keys, points);
        }
    }

    /// Returns whether there was an entry.
    pub fn remove(&mut self, store: &mut dyn Store, id: TableId, key: &[u8]) -> bool {
        if let Some(mut evictor) = self.evictor(id) {
            return evictor.remove(store, key);
        }
        eviction::forget_copies(store, &mut self.absences, key);
        false
    }

    /// Drops all of a table's entries at once. The sweep frees their memory.
    pub fn drop_table(&mut self, id: TableId, mark: Mark, reason: Reason) {
        if let Some(table) = self.tables.get_mut(id) {
            eviction::drop_table(table, mark, reason, &self.clock, &mut self.chores);
        }
    }

    /// Drops the results of those of the table's dependents that `picks` wants.
    pub fn drop_dependents(&mut self, name: &TableName, reason: Reason, picks: impl Fn(&Coverage) -> bool) {
        let ids: Vec<_> = self.tables.dependents(name).filter(|query| picks(query.coverage())).map(Table::id).collect();
        for id in ids {
            self.drop_table(id, Mark::default(), reason);
        }
    }

    /// Drops what no feed watches, as SYNC must.
    pub fn drop_unwatched(&mut self) {
        for table in self.tables.iter_mut().filter(|table| !table.is_timed()) {
            eviction::drop_unwatched(table, &self.clock, &mut self.chores);
        }
    }

    pub fn forget_absences(&mut self, id: TableId) {
        if let Some(table) = self.tables.get_mut(id) {
            table.changes_mut().add_new_key(KnownChange::unlogged(self.clock.event()));
        }
    }

    // Changes that triggers announce before the commit.

    /// The keys are spelled as the rows store them.
    pub fn evict_announced(&mut self, store: &mut dyn Store, id: TableId, keys: &[Key], has_new_keys: bool) {
        self.evict(store, id, keys, Mark::default(), has_new_keys);
        if let Some(table) = self.tables.get_mut(id) {
            self.open_changes.add_rows(table, keys, has_new_keys, Announcer::Trigger, &self.clock);
        }
    }

    /// Drops a table whose rows may go on changing unannounced for `lease`.
    pub fn drop_announced(&mut self, id: TableId, lease: Duration, reason: Reason) {
        self.drop_table(id, Mark::default(), reason);
        if let Some(table) = self.tables.get_mut(id) {
            table.feed_mut().note_triggers();
            self.open_changes.add_table(&table.def().name(), self.clock.shared_event().after(lease));
        }
    }

    /// Like `drop_announced`, for a table that is not loaded yet but may be read before the change commits.
    pub fn doubt_unloaded(&mut self, name: &TableName, lease: Duration) {
        self.open_changes.add_table(&Name::Table(name.clone()), self.clock.event().after(lease));
    }

    /// Drops the tables that a lost notice from the plug-in could have left wrong for longer than the bound.
    pub fn drop_notified(&mut self) {
        for id in self.tables.ids_where(|table| table.coverage().relies_on_announcements()) {
            self.drop_announced(id, Duration::ZERO, Reason::LostNotice);
        }
        self.open_changes.add_everything(self.clock.event());
    }

    /// A probe sent at `as_of` found the table's hooks working.
    pub fn trust_hooks(&mut self, id: TableId, as_of: Tick) {
        let Some(table) = self.tables.get_mut(id) else { return };
        if table.feed_mut().trust_hooks(as_of) {
            // Transactions that are open now may have changed rows before the hooks reached this node.
            self.open_changes.add_table(&table.def().name(), self.clock.event());
        }
    }

    /// Returns whether that is news.
    pub fn distrust_hooks(&mut self, id: TableId, problem: &Problem) -> bool {
        let Some(table) = self.tables.get_mut(id) else { return false };
        let coverage = Coverage::of(table.def(), self.rules.feed, self.feeds.binlog()).without_hooks(problem);
        if *table.coverage() == Coverage::Hooks {
            // While it still counts as a mirror.
            self.chores.report_gap(table);
        }
        let earlier = table.feed_mut().replace_coverage(coverage);
        if earlier == Coverage::Hooks {
            eviction::drop_table(table, Mark::default(), Reason::FeedGap, &self.clock, &mut self.chores);
        }
        earlier != *table.coverage()
    }

    pub fn awaits_transactions(&self) -> bool {
        self.open_changes.awaits_transactions()
    }

    /// Every transaction that announced a change before `before` is over.
    pub fn transactions_ended(&mut self, before: Tick) {
        self.open_changes.note_ended(before, self.clock.event());
    }

    /// Forgets the open changes whose transactions have ended.
    pub fn forget_ended_changes(&mut self) {
        let oldest_read =
            self.tables.active().filter_map(|table| table.misses().oldest_read()).map(|read| read.sent).min();
        self.open_changes.prune(oldest_read, self.clock.now());
    }

    // Entries that pass between processes.

    /// What a later run or a replica may serve: this process's live entries, and those that no table has claimed yet.
    pub fn saved_ids(&self) -> impl Iterator<Item = SavedId> {
        let own = self.tables.iter().filter(|table| table.is_saved()).map(|table| SavedId::Loaded(table.id()));
        own.chain(self.offers.names().map(|name| SavedId::Offered(name.clone().into())))
    }

    /// Whether it is among the `saved_ids`.
    pub fn is_saved(&self, id: &SavedId) -> bool {
        match id {
            SavedId::Loaded(id) => self.table(*id).is_some_and(Table::is_saved),
            SavedId::Offered(name) => self.offers.get(name).is_some(),
        }
    }

    /// Whoever uses these has to apply the binlog from its last reported position first.
    pub fn describe_saved<'a>(&self, ids: impl Iterator<Item = &'a SavedId>) -> Vec<SavedTable> {
        let slot_floor = self.shard.latest_return();
        let describe = |id: &SavedId| match id {
            SavedId::Loaded(id) => Some(SavedTable::describe(self.table(*id)?, slot_floor, &self.clock)),
            SavedId::Offered(name) => self.offers.get(name).cloned(),
        };
        ids.filter_map(describe).collect()
    }

    /// Whether entries have died in a way that replaying the binlog would not repeat.
    pub fn take_save_request(&mut self) -> bool {
        self.chores.take_save_request()
    }

    pub fn take_saved_changes(&mut self) -> SavedChanges {
        self.chores.take_saved_changes()
    }

    /// Offers entries to the tables that are loaded from now on, and on a replica to those that are loaded. The earlier
    /// offers under the names in `withdrawn` end.
    pub fn offer_saved(&mut self, withdrawn: Vec<Name>, offered: Vec<SavedTable>) {
        let earlier = Offers::new(withdrawn.iter().filter_map(|name| self.offers.take(name)).collect());
        let names = withdrawn.iter().chain(offered.iter().map(|saved| &saved.name));
        let loaded: HashSet<TableId> = names.filter_map(|name| self.id_of(name)).collect();
        offered.into_iter().for_each(|saved| self.offers.insert(saved));
        self.chores.note_all_saved_changed();
        if !self.feeds.is_replica() {
            return;
        }
        for id in loaded {
            if self.table(id).is_some_and(|table| self.offers.show_ddl(&earlier, table)) {
                self.forget(id, Reason::Ddl);
            }
            self.inherit(id);
        }
    }

    /// Ends all offers, also those that a replica's tables have taken up.
    pub fn withdraw_saved(&mut self) {
        self.chores.free_later(take(&mut self.offers));
        self.tables.iter_mut().for_each(|table| table.validity_mut().inherit(Vec::new()));
    }

    fn inherit(&mut self, id: TableId) {
        let Some(table) = self.tables.get_mut(id) else { return };
        // On a primary an offer holds only once: after that, the table may have dropped the entries.
        let saved = match self.feeds.binlog() {
            BinlogState::Replica => self.offers.get(&table.def().name()).cloned(),
            BinlogState::Followed(_) => self.offers.take(&table.def().name()).inspect(|saved| {
                self.chores.note_saved_change(SavedId::Offered(saved.name.clone().into()));
            }),
            BinlogState::Unavailable(_) => None,
        };
        let judge = Judge::new(&self.rules, &self.feeds, &self.shard);
        let saved = saved.filter(|saved| judge.may_inherit(table, saved, &self.open_changes));
        if let Some(saved) = saved.as_ref().filter(|_| table.takes_notes()) {
            *table.validity_mut().doubts_mut() = Doubts::inherited(saved.doubted(), self.clock.event());
            self.chores.request_sweep();
        }
        table.validity_mut().inherit(saved.map(|saved| saved.spans(&self.clock)).unwrap_or_default());
        if table.validity().inherited().next().is_some() {
            table.exotic_keys_mut().note_gap();
        }
    }

    /// The tables whose entries are on offer.
    pub fn offered(&self) -> impl Iterator<Item = &Name> {
        self.offers.names()
    }

    /// Gives up the entries of the tables that `picks` wants, if they are still on offer.
    pub fn discard_offered(&mut self, picks: impl Fn(&Name) -> bool) {
        if self.offers.discard(picks) {
            self.chores.note_all_saved_changed();
            self.chores.request_save();
        }
    }

    // Upkeep and counters.

    /// Frees what is no longer needed. Nothing depends on when this runs.
    pub fn tidy(&mut self) {
        let next_read = self.feeds.start_read(self.now());
        let queries = self.tables.active().filter(|table| table.def().as_query().is_some());
        let oldest_query = queries.filter_map(|query| query.misses().oldest_read()).min_by_key(|read| read.sent);
        self.feeds.recent_rows_mut().prune(oldest_query.unwrap_or(next_read));
        self.tables.tidy(|table| {
            table.misses_mut().tidy(next_read.sent);
            let oldest = table.misses().oldest_read().unwrap_or(next_read);
            table.changes_mut().prune(oldest);
        });
    }

    pub fn request_sweep(&mut self) {
        self.chores.request_sweep();
    }

    pub fn take_sweep_request(&mut self) -> bool {
        self.chores.take_sweep_request()
    }

    /// The sweep has come to this entry. Returns whether it is alive; if not, the sweep deletes it.
    pub fn survives_sweep(&mut self, id: TableId, key: &[u8], stamp: Stamp) -> bool {
        self.evictor(id).is_some_and(|mut evictor| evictor.survives_sweep(key, stamp))
    }

    /// The sweep has deleted a dead entry whose key has this stem.
    pub fn count_swept(&mut self, stem: &[u8]) {
        let loaded = self.tables.with_stem(stem).and_then(|id| self.tables.get_mut(id));
        if let Some(stats) = loaded.map(Table::stats_mut).or_else(|| self.tally.retired_mut(stem)) {
            stats.add_dropped_entry();
        }
    }

    /// A sweep that began at `started` has deleted the entries that were dead by then.
    pub fn swept(&mut self, started: Tick) {
        if self.shard.latest_return().is_some() {
            self.chores.note_all_saved_changed();
        }
        self.shard.lift_floors(started);
        for table in self.tables.iter_mut() {
            if table.validity_mut().note_swept(started) {
                self.chores.note_saved_change(SavedId::Loaded(table.id()));
            }
            if table.last_dropped() < started {
                table.stats_mut().set_unswept(None);
            }
        }
        self.chores.request_save();
    }

    /// Checks about `count` results for still being in Redis.
    pub fn prune_indexes(&mut self, store: &mut dyn Store, count: usize) {
        self.tables.prune_indexes(store, count);
        self.interests.prune(10 * count);
    }

    /// Indexes of dropped results. Freeing a large one takes too long for the main thread.
    pub fn take_dropped_indexes(&mut self) -> Vec<Box<dyn Send>> {
        self.chores.take_dropped_indexes()
    }

    pub fn count(&mut self, id: TableId, count: Count, amount: usize) {
        if let Some(table) = self.tables.get_mut(id) {
            table.stats_mut().add_many(count, amount);
        }
    }

    pub fn total_stats(&self) -> Stats {
        self.tally.total()
    }

    /// Of all tables together.
    pub fn timings(&self) -> &Timings {
        &self.timings
    }

    /// Every table that has misses or reloads waiting, and some that have none.
    pub fn active_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.active()
    }

    pub fn absences(&self) -> usize {
        self.absences.len()
    }
}
