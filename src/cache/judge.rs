//! Every rule for whether a read may be stored or served: for rows, query results, absences, and the copies of rows that
//! the write queue keeps. The judge only looks at state, and changes none.
//!
//! A read may be **stored** if no known change has overtaken it, no announced change to it may still be open, and it is
//! within the staleness bound. An entry may be **served** if nothing has dropped it since, and it is proven to show every
//! commit that returned more than the bound ago.

use std::time::Duration;

use super::aliases::Aliases;
use super::feeds::Feeds;
use super::open_changes::OpenChanges;
use super::recent_changes::ReadStart;
use super::shard::Shard;
use super::{Coverage, SavedTable, Stamp, Table};
use crate::base::{HashSet, Shares, Tick};
use crate::config::Rules;
use crate::schema::{Key, Mark, Notes, Row, STAMP_FIELD, TableId, TableTag};

const MOST_CLOCK_SKEW: Duration = Duration::from_millis(100);

/// How far behind MySQL an answer may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    Bound,
    /// MySQL could not be reached, so `stale-if-error-ms` applies.
    Outage,
    /// For accepting a write while MySQL is down: however old, as long as no change is known.
    Any,
}

/// How old a copy of a row is.
#[derive(Clone, Copy)]
pub struct CopyAge {
    /// When it was taken from the cache, or asked of MySQL.
    pub taken: Tick,
    /// It shows every commit that returned before this.
    pub proven: Tick,
    /// When the row was last heard to have changed.
    pub changed: Tick,
}

/// A read of rows that the write queue keeps for itself. Until it ends, its table keeps every change that it could miss.
pub struct Reread {
    pub(super) table: TableId,
    pub(super) start: ReadStart,
    /// See `Batch::to_lock`.
    pub to_lock: Vec<Key>,
    /// See `Batch::wants_watermark`.
    pub wants_watermark: bool,
}

/// What the worker learnt just before it read.
pub struct Proof {
    pub visible: Mark,
    /// The keys that no transaction held.
    pub free: HashSet<Key>,
}

/// What a read found for one key.
#[derive(Clone, Copy)]
pub struct ReadResult<'a> {
    pub asked: &'a Key,
    /// The row, under its own spelling of the key.
    pub found: Option<&'a (Key, Row)>,
    pub start: ReadStart,
    /// The key was share-locked without waiting, just before the read.
    pub was_free: bool,
}

impl ReadResult<'_> {
    /// The row's own key if there is a row.
    pub fn key(&self) -> &Key {
        self.found.map_or(self.asked, |(own, _)| own)
    }
}

/// The judgement of one `ReadResult`.
pub struct Ruling {
    /// Set if the result is current.
    pub stamp: Option<Stamp>,
    /// The lock shows that every announced change to the row has ended.
    pub closes_row: bool,
}

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    rules: &'a Rules,
    feeds: &'a Feeds,
    shard: &'a Shard,
}

impl<'a> Judge<'a> {
    pub fn new(rules: &'a Rules, feeds: &'a Feeds, shard: &'a Shard) -> Self {
        Self { rules, feeds, shard }
    }

    // Serving.

    /// The age of the entry at `key`, if it may answer a call for `asked`. The two differ under another spelling.
    #[inline]
    pub fn age_if_servable(
        &self,
        table: &Table,
        asked: &[u8],
        key: &[u8],
        stamp: Stamp,
        tolerance: Tolerance,
        now: Tick,
    ) -> Option<Duration> {
        let age = now.since(read_time(table, key, stamp, self.shard.floor_of(asked), now)?);
        // Redis expires entries, but the ttl may have been lowered since this one was stored.
        let ttl = table.def().ttl().unwrap_or(self.rules.ttl);
        ((age < ttl || ttl.is_zero()) && self.staleness(table, stamp, now) < self.bound(tolerance)).then_some(age)
    }

    /// Whether an entry is so old that a hit should have it read again.
    #[inline]
    pub fn is_near_expiry(&self, table: &Table, stamp: Stamp, age: Duration) -> bool {
        let life = self.rules.lifetime(table.def().ttl(), stamp.is_watched);
        let life = life.map(|life| if stamp.is_watched { life } else { life.min(self.rules.max_stale) });
        // Well before the earliest expiry, which is a tenth short of the lifetime, and early enough for a slow read to end.
        life.is_some_and(|life| age + table.misses().usual_time() > life - life / 4)
    }

    pub fn may_serve_absence(&self, table: &Table, key: &[u8], stamp: Stamp, tolerance: Tolerance, now: Tick) -> bool {
        self.is_absence_alive(table, stamp, now)
            && self.age_if_servable(table, key, key, stamp, tolerance, now).is_some()
    }

    pub fn is_absence_alive(&self, table: &Table, stamp: Stamp, now: Tick) -> bool {
        stamp.sent > table.last_dropped().max(table.changes().last_new_key())
            && now.since(stamp.sent) < self.rules.negative_ttl
    }

    /// Whether a copy of a row that is kept outside the cache may answer a call that arrived at `arrived`. `table` is
    /// `None` if it has been forgotten.
    pub fn may_serve_copy(&self, table: Option<&Table>, copy: CopyAge, arrived: Tick, tolerance: Tolerance) -> bool {
        // A copy that was taken after the call arrived is right for that call, whatever has changed since.
        if tolerance == Tolerance::Any {
            return copy.taken >= copy.changed.min(arrived);
        }
        // A copy has no notes, so any cascade ends it.
        let dropped = table.map_or(Tick::NEVER, |table| table.last_dropped().max(table.changes().last_cascade().at));
        copy.taken >= dropped.max(copy.changed).min(arrived)
            && arrived.since(copy.proven.min(self.feeds.address_current())) < self.bound(tolerance)
    }

    /// When the entry was read, unless something has dropped it since.
    pub fn read_at(&self, table: &Table, key: &[u8], stamp: Stamp, now: Tick) -> Option<Tick> {
        read_time(table, key, stamp, self.shard.floor_of(key), now)
    }

    /// Whether the entry is alive, and was stored before any commit that the binlog has yet to report.
    pub fn precedes_unapplied(&self, table: &Table, key: &[u8], stamp: Stamp, now: Tick) -> bool {
        let stored = self.read_at(table, key, stamp, now).map(|sent| sent.after(table.misses().longest_fill()));
        stored.is_some_and(|stored| stored < self.feeds.binlog_current())
    }

    /// For an entry that is dead: whether it would be alive if no ancestor of its row had changed.
    pub fn is_dead_only_by_cascade(&self, table: &Table, key: &[u8], stamp: Stamp, now: Tick) -> bool {
        !stamp.notes.is_empty() && self.read_at(table, key, Stamp { notes: Notes::NONE, ..stamp }, now).is_some()
    }

    /// How far behind MySQL the entry may be.
    #[inline]
    pub fn staleness(&self, table: &Table, stamp: Stamp, now: Tick) -> Duration {
        let current = match table.coverage() {
            Coverage::Manual if stamp.is_watched => return Duration::ZERO,
            _ if !table.validity().is_own(stamp, now) => self.feeds.binlog_current(),
            Coverage::Binlog if stamp.is_watched => stamp.sent.max(self.feeds.binlog_current()),
            Coverage::Hooks if stamp.is_watched => stamp.sent.max(table.hooks_current()),
            _ => stamp.sent,
        };
        now.since(current.min(self.feeds.address_current()))
    }

    #[inline]
    fn bound(&self, tolerance: Tolerance) -> Duration {
        match tolerance {
            Tolerance::Bound => self.rules.max_stale,
            Tolerance::Outage => self.rules.max_stale + self.rules.stale_if_error,
            Tolerance::Any => Duration::MAX,
        }
    }

    /// Whether the table may serve the entries that another process stored.
    pub fn may_inherit(&self, table: &Table, saved: &SavedTable, open: &OpenChanges) -> bool {
        // A primary needs the binlog to catch up. An open change to the whole table may concern any of the entries.
        let will_learn_changes =
            self.feeds.is_replica() || (*table.coverage() == Coverage::Binlog && !open.of(table).cover_table());
        will_learn_changes && saved.fingerprint() == table.fingerprint() && !table.is_bypassed()
    }

    // What a read needs before it is sent, if its result is to be stored.

    /// Whether a new reader should wait for the read of `key` that is out. It would be in vain if that is overtaken.
    pub fn may_join(&self, table: &Table, key: &[u8]) -> bool {
        table.misses().latest_read_of(key).is_some_and(|start| {
            // Visibility is left out here, because the worker may yet find a higher watermark.
            !table.changes().overtake_row(table.def(), key, start.with_watermark(Mark(u64::MAX)))
        })
    }

    /// Whether a read of a query that is still out may turn out unfit for those who joined it.
    pub fn doubts_result(&self, table: &Table, start: ReadStart) -> bool {
        let has_changed = |name| self.feeds.recent_rows().have_changed(TableTag::of(name), start);
        self.feeds.is_replica()
            || table.changes().overtake_table(start)
            || (!table.is_timed() && table.def().sources().any(has_changed))
    }

    /// Whether one of the keys has a change that is not known to be visible.
    pub fn wants_watermark(&self, table: &Table, keys: &[Key], start: ReadStart) -> bool {
        let (def, changes) = (table.def(), table.changes());
        // Which rows a result depends on is not known before its query has run.
        let is_visible = |name| self.feeds.recent_rows().are_all_visible(TableTag::of(name), start.visible);
        def.as_query().is_some_and(|query| !query.is_timed && !query.sources().all(is_visible))
            // Nor are a row's ancestors.
            || changes.last_cascade().overtakes(start)
            || keys.iter().any(|key| changes.overtake_absence(def, key, start))
    }

    /// The keys whose rows may have an open change, and so need a share lock.
    pub fn keys_to_lock(&self, table: &Table, keys: &[Key], open: &OpenChanges, aliases: &Aliases) -> Vec<Key> {
        if !table.def().may_lock_rows() {
            return Vec::new();
        }
        let open = open.of(table);
        let is_open =
            |key: &&Key| open.cover_row(key) || aliases.peek(table.id(), key).is_some_and(|own| open.cover_row(own));
        keys.iter().filter(is_open).cloned().collect()
    }

    /// Whether nothing else would notice DDL in time.
    pub fn wants_recheck(&self, table: &Table, sent: Tick, wants_fresh: bool) -> bool {
        let is_due = sent.since(table.definition_known(self.feeds.binlog_current())) > self.rules.max_stale / 2;
        // A query, like `SELECT *`, gets its columns from MySQL with each read.
        let sees_new_columns = table.def().as_table().is_none_or(|def| def.is_star);
        if sees_new_columns { is_due && !table.coverage().is_watched() } else { is_due || wants_fresh }
    }

    pub fn plan_reread(
        &self,
        table: &Table,
        keys: &[Key],
        start: ReadStart,
        open: &OpenChanges,
        aliases: &Aliases,
    ) -> Reread {
        let to_lock = self.keys_to_lock(table, keys, open, aliases);
        Reread { table: table.id(), start, to_lock, wants_watermark: self.wants_watermark(table, keys, start) }
    }

    // Storing.

    /// Whether a result shows every change that is known, and under which stamp it could be served.
    pub fn rule_on(&self, table: &Table, result: ReadResult, open: &OpenChanges, now: Tick) -> Ruling {
        let notes = result.found.map_or(Notes::NONE, |(_, row)| row.notes);
        let stamp = Stamp { sent: result.start.sent, is_watched: table.coverage().is_watched(), notes };
        // A table with hooks may have an open change that was announced to an earlier primary.
        if table.feed().awaits_probe()
            || is_overtaken(table, result, self.feeds)
            || self.staleness(table, stamp, now) >= self.rules.max_stale
        {
            return Ruling { stamp: None, closes_row: false };
        }
        let is_proven = follows_open_changes(table, result, open);
        // Without locks no proof may come. The result then lives only as long as one that no feed watches.
        let may_stay_unproven = !table.def().may_lock_rows() && now.since(stamp.sent) < self.rules.max_stale;
        let stamp = Stamp { is_watched: stamp.is_watched && is_proven, ..stamp };
        let is_current = (is_proven || may_stay_unproven) && !table.validity().is_dropped_as_unwatched(stamp);
        Ruling { stamp: is_current.then_some(stamp), closes_row: is_proven && result.was_free }
    }

    /// Whether this node keeps anything about the key.
    pub fn may_keep(&self, table: &Table, key: &[u8]) -> bool {
        self.shard.is_home_of(key) && !table.is_bypassed()
    }

    pub fn may_keep_row(&self, table: &Table, row: &Row) -> bool {
        row.size() <= self.rules.max_row_bytes && table.def().fields().iter().all(|column| column.name != STAMP_FIELD)
    }

    pub fn memory(&self) -> Shares {
        self.rules.memory
    }

    pub fn may_keep_absences(&self, table: &Table) -> bool {
        // INVALIDATE for another spelling goes to another shard.
        let may_miss_insert =
            self.shard.is_in_cluster() && table.def().is_collated() && *table.coverage() == Coverage::Manual;
        !self.rules.negative_ttl.is_zero() && !may_miss_insert
    }

    /// How long a new entry may stay in Redis. `None` is for good.
    pub fn lifetime(&self, table: &Table, stamp: Stamp) -> Option<Duration> {
        self.rules.lifetime(table.def().ttl(), stamp.is_watched)
    }

    /// Whether this node reads the key when no client asks for it.
    pub fn may_reload(&self, key: &[u8]) -> bool {
        !self.feeds.is_replica() && self.shard.is_home_of(key)
    }
}

/// When the entry was read, unless it is dead. In a cluster, entries that were read before `slot_floor` are dead too.
#[inline]
fn read_time(table: &Table, key: &[u8], stamp: Stamp, slot_floor: Option<Tick>, now: Tick) -> Option<Tick> {
    let validity = table.validity();
    // Clocks differ, so an inherited entry counts as older than every event of this process.
    let (read, in_order_of_events) = if validity.is_own(stamp, now) {
        (stamp.sent, stamp.sent)
    } else {
        (validity.inherited_read_time(stamp).filter(|_| stamp.is_watched)?, Tick::default())
    };
    // Only its age ends a timed result, and that is unknown if the other process's clock is ahead of this one's.
    if read > now.after(MOST_CLOCK_SKEW) && table.is_timed() {
        return None;
    }
    let is_dead = slot_floor.is_some_and(|floor| floor > in_order_of_events)
        || validity.is_dropped_as_unwatched(stamp)
        || validity.is_masked(table.def(), key, in_order_of_events)
        || validity.doubts().cover(&stamp.notes, in_order_of_events);
    (!is_dead).then_some(read)
}

fn is_overtaken(table: &Table, ReadResult { asked, found, start, .. }: ReadResult, feeds: &Feeds) -> bool {
    let (def, changes) = (table.def(), table.changes());
    match found {
        Some((own, row)) => {
            changes.overtake_row(def, own, start)
                || changes.overtake_notes(&row.notes, start)
                || (!table.is_timed() && feeds.recent_rows().overtake(&row.interests, start))
        }
        None => changes.overtake_absence(def, asked, start),
    }
}

/// Whether the result is known to have been read after every announced change to it had ended.
fn follows_open_changes(table: &Table, result: ReadResult, open: &OpenChanges) -> bool {
    let open = open.of(table);
    // Without transactions an insert can run beside a reader, even one that holds a lock.
    let lacks_transactions = || table.def().as_table().is_some_and(|def| !def.is_transactional());
    let may_hide_insert = result.found.is_none() && table.feed().has_triggers() && lacks_transactions();
    if open.go_on_after(result.start.sent) || may_hide_insert {
        return false;
    }
    match result.found {
        _ if result.was_free => true,
        Some((own, _)) => !open.cover_row(own),
        None => !open.cover_absence(result.asked),
    }
}
