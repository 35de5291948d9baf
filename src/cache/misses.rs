//! One table's misses: those gathering for the next batch, and those that MySQL is reading.
//!
//! There is no timer. A lone miss goes out at once; under load, misses gather while earlier batches are out.

use std::collections::VecDeque;
use std::time::Duration;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::BatchSize;
use super::recent_changes::ReadStart;
use crate::base::{HashMap, Hasher, Tick};
use crate::config::Rules;
use crate::schema::{Key, QueryDef};

/// The most that the keys of one batch add up to, which keeps its SQL short.
const MOST_KEY_BYTES: usize = 256 << 10;
const MOST_RESULTS_AT_ONCE: usize = 32;
/// A read that has been out for this long is taken to wait for a lock, or for a slow query.
const HELD_UP: Duration = Duration::from_millis(100);
const RESULTS_RELOADED_AT_ONCE: usize = 3;

/// One id of one waiting call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub call: u64,
    /// The id's place among the call's ids.
    pub index: usize,
}

/// Those who wait for one key.
#[derive(Clone, Default)]
pub struct Readers {
    pub tickets: SmallVec<[Ticket; 1]>,
    /// When the last of them gives up.
    pub deadline: Tick,
    pub wants_fresh: bool,
    /// The key is listed in the table's `Reloads`, which must hear how this ends.
    pub is_reload: bool,
}

impl Readers {
    fn add(&mut self, others: Self) {
        self.tickets.extend(others.tickets);
        self.deadline = self.deadline.max(others.deadline);
        self.wants_fresh |= others.wants_fresh;
        self.is_reload |= others.is_reload;
    }
}

/// One key of a read that is out.
pub struct SentKey {
    /// Waiting before the read was sent, so its result is right for them whatever happens later.
    pub early: Readers,
    /// Joined afterwards, so they get the result only if no change has overtaken it.
    pub late: Readers,
    /// A later read of the same key is queued or out, and must not be overwritten by this one.
    pub is_superseded: bool,
    /// The `late` readers also wait for a later read, as they have no time for one after this.
    pub has_backup: bool,
    /// When the first of the `late` readers gives up.
    first_late_deadline: Tick,
}

impl SentKey {
    fn new(early: Readers) -> Self {
        let late = Readers::default();
        Self { early, late, is_superseded: false, has_backup: false, first_late_deadline: Tick::NEVER }
    }

    fn may_be_joined(&self) -> bool {
        !self.is_superseded && !self.has_backup
    }
}

/// A read that has been sent, and whose result is not settled yet.
pub struct SentRead {
    pub start: ReadStart,
    pub keys: IndexMap<Key, SentKey, Hasher>,
    /// Whether it counts against `Rules::queries_at_once`.
    is_running: bool,
}

pub struct Misses {
    /// The longest time from sending a read to storing one of its rows.
    longest_fill: Duration,
    /// How long MySQL took to answer the last read.
    last_took: Option<Duration>,
    /// Whether the last result came too late to be stored.
    was_overtaken: bool,
    /// How long a key stays queued once its readers have given up, so that their next try hits.
    patience: Duration,
    queued: HashMap<Key, Readers>,
    order: VecDeque<Key>,
    queued_bytes: usize,
    /// Oldest first.
    sent: Vec<SentRead>,
    size: BatchSize,
    /// For a query, how many of the next reads go out alone, because one that they shared has handed them back.
    alone: Option<usize>,
    /// How many keys have lately been wanted at one time.
    demand: usize,
}

impl Misses {
    pub fn note_fill(&mut self, took: Duration) {
        self.longest_fill = self.longest_fill.max(took);
    }

    pub fn longest_fill(&self) -> Duration {
        self.longest_fill
    }

    pub fn batched() -> Self {
        let (queued, order, sent) = Default::default();
        Self {
            queued,
            order,
            queued_bytes: 0,
            sent,
            size: BatchSize::up_to(BatchSize::MOST_ROWS),
            longest_fill: Duration::ZERO,
            alone: None,
            last_took: None,
            was_overtaken: true,
            patience: Duration::ZERO,
            demand: 0,
        }
    }

    pub fn of_query(query: &QueryDef) -> Self {
        let most = match query.find_plan() {
            Some(_) => BatchSize::MOST_ROWS,
            None if query.may_share_round_trips() => MOST_RESULTS_AT_ONCE,
            None => 1,
        };
        let patience = query.timeout.unwrap_or_default();
        Self { size: BatchSize::up_to(most), patience, alone: Some(0), ..Self::batched() }
    }

    /// The start of the latest read of `key`, if it is out. Only that one can be joined.
    pub fn latest_read_of(&self, key: &[u8]) -> Option<ReadStart> {
        let is_latest = |read: &&SentRead| read.keys.get(key).is_some_and(SentKey::may_be_joined);
        self.sent.iter().find(is_latest).map(|read| read.start)
    }

    /// Adds readers to the latest read of `key` if they `may_join` it, and otherwise to the next batch.
    pub fn want(&mut self, key: Key, readers: Readers, may_join: bool) {
        for sent in self.sent.iter_mut().filter_map(|read| read.keys.get_mut(&key)) {
            if !may_join {
                sent.is_superseded = true;
            } else if sent.may_be_joined() {
                sent.first_late_deadline = sent.first_late_deadline.min(readers.deadline);
                return sent.late.add(readers);
            }
        }
        self.enqueue(key, readers);
    }

    fn enqueue(&mut self, key: Key, readers: Readers) {
        if let Some(waiting) = self.queued.get_mut(&key) {
            return waiting.add(readers);
        }
        self.queued_bytes += key.len();
        self.order.push_back(key.clone());
        self.queued.insert(key, readers);
    }

    /// Puts a key that its read had no memory or time for at the front of the queue.
    pub fn put_back(&mut self, key: Key, SentKey { mut early, late, .. }: SentKey) {
        let queued = self.queued();
        early.add(late);
        self.alone = self.alone.map(|alone| alone + 1);
        self.want(key, early, false);
        self.order.rotate_right(self.queued() - queued);
    }

    /// Has the key left out of the next batch, if this is its only reader.
    pub fn withdraw(&mut self, key: &[u8], ticket: Ticket) {
        if let Some(readers) = self.queued.get_mut(key).filter(|own| *own.tickets == [ticket] && !own.is_reload) {
            *readers = Readers::default();
        }
    }

    /// Queues another read for late readers who would run out of time if they waited to see the first one overtaken.
    /// They take whichever result suits them first.
    pub fn queue_backups(&mut self, timeout: Duration, now: Tick, is_in_doubt: impl Fn(ReadStart) -> bool) {
        // A query with its own time limit is expected to outlast its callers, until it has shown otherwise.
        let Some(usual) = self.last_took.or(self.patience.is_zero().then_some(Duration::ZERO)) else { return };
        let mut backups = Vec::new();
        for read in self.sent.iter_mut().filter(|read| read.is_running && self.was_overtaken) {
            let needed = usual.max(now.since(read.start.sent));
            // Half of the time that a caller can spare is kept as a margin.
            let is_pressed = |deadline: Tick| needed < timeout && deadline.since(now) < (timeout + needed) / 2;
            for (key, sent) in &mut read.keys {
                if !sent.has_backup && is_pressed(sent.first_late_deadline) && is_in_doubt(read.start) {
                    sent.has_backup = true;
                    backups.push((key.clone(), sent.late.clone()));
                }
            }
        }
        for (key, readers) in backups {
            self.enqueue(key, readers);
        }
    }

    pub fn note_overtaken(&mut self, was_overtaken: bool) {
        self.was_overtaken = was_overtaken;
    }

    /// How long the next read is expected to take.
    pub fn usual_time(&self) -> Duration {
        self.last_took.unwrap_or_default()
    }

    /// Reloads wait behind misses. One batch of rows runs at a time, or a few results.
    pub fn has_room_for_reloads(&self) -> bool {
        let running = || self.running().filter(|read| read.keys.values().any(|sent| sent.early.is_reload)).count();
        self.order.is_empty() && running() < if self.alone.is_some() { RESULTS_RELOADED_AT_ONCE } else { 1 }
    }

    pub fn want_reload(&mut self, key: Key) {
        self.want(key, Readers { deadline: Tick::NEVER, is_reload: true, ..Readers::default() }, false);
    }

    pub fn queued(&self) -> usize {
        self.order.len()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Whether the queue holds half of the usual demand. Two such batches take turns, so that Redis and MySQL both
    /// stay busy: one is being answered while the other is being read.
    pub fn has_full_batch(&self) -> bool {
        self.queued() >= (self.demand / 2).min(self.batch_size())
    }

    fn running(&self) -> impl Iterator<Item = &SentRead> {
        self.sent.iter().filter(|read| read.is_running)
    }

    pub fn is_held_up(&self, now: Tick) -> bool {
        self.running().next().is_some_and(|oldest| now.since(oldest.start.sent) > HELD_UP)
    }

    /// Whether another batch may go out. While MySQL is quick, only a full one runs beside another.
    pub fn may_send(&self, rules: &Rules, now: Tick) -> bool {
        let Some(oldest) = self.running().next() else { return true };
        let waited = now.since(oldest.start.sent);
        let is_pressing = self.queued() > 2 * self.batch_size();
        (self.has_full_batch() || waited > Rules::SLOW_QUERY)
            && self.running().count() < rules.queries_at_once(waited, is_pressing)
    }

    pub fn batch_size(&self) -> usize {
        if self.alone > Some(0) { 1 } else { self.size.rows() }
    }

    pub fn size_mut(&mut self) -> &mut BatchSize {
        &mut self.size
    }

    /// Starts a read of the keys that have waited longest, leaving out those that nobody waits for any more.
    pub fn send(&mut self, start: ReadStart) -> Option<&SentRead> {
        let mut keys = IndexMap::with_capacity_and_hasher(self.queued().min(self.batch_size()), Hasher::default());
        let mut bytes = 0;
        while keys.len() < self.batch_size() && bytes < MOST_KEY_BYTES {
            let Some((key, early)) = self.pop() else { break };
            if early.deadline > start.sent.before(self.patience) {
                bytes += key.len();
                keys.insert(key, SentKey::new(early));
            }
        }
        if keys.is_empty() {
            return None;
        }
        self.alone = self.alone.map(|alone| alone.saturating_sub(1));
        self.sent.push(SentRead { start, keys, is_running: true });
        self.sent.last()
    }

    /// Records a read that no reader can join, so that the changes which overtake it are kept until it ends.
    pub fn track(&mut self, start: ReadStart) {
        self.sent.push(SentRead { start, keys: IndexMap::default(), is_running: false });
    }

    fn pop(&mut self) -> Option<(Key, Readers)> {
        let key = self.order.pop_front()?;
        self.queued_bytes -= key.len();
        self.queued.remove_entry(&key)
    }

    /// MySQL has answered the read that was sent at `sent`, so another may run.
    pub fn note_answered(&mut self, sent: Tick, now: Tick) {
        self.last_took = Some(now.since(sent));
        let wanted = self.queued() + self.running().map(|read| read.keys.len()).sum::<usize>();
        self.demand = wanted.max(self.demand - self.demand.div_ceil(32));
        if let Some(read) = self.sent.iter_mut().find(|read| read.start.sent == sent) {
            read.is_running = false;
        }
    }

    pub fn end(&mut self, sent: Tick) -> Option<SentRead> {
        let index = self.sent.iter().position(|read| read.start.sent == sent)?;
        Some(self.sent.remove(index))
    }

    /// Of the reads that may still be stored, oldest first.
    pub fn starts(&self) -> impl Iterator<Item = ReadStart> {
        self.sent.iter().map(|read| read.start)
    }

    pub fn oldest_read(&self) -> Option<ReadStart> {
        self.starts().next()
    }

    /// Drops the keys at the front whose readers have given up, and gives back the memory of a burst.
    pub fn tidy(&mut self, now: Tick) {
        while self.order.front().is_some_and(|key| self.queued[key].deadline <= now.before(self.patience)) {
            self.pop();
        }
        if self.order.is_empty() {
            self.order.shrink_to(BatchSize::MOST_ROWS);
            self.queued.shrink_to(BatchSize::MOST_ROWS);
        }
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        let sent = self.sent.iter().flat_map(|read| read.keys.values());
        let readers = sent.flat_map(|sent| [&sent.early, &sent.late]).chain(self.queued.values());
        readers.flat_map(|readers| readers.tickets.iter().copied())
    }
}
