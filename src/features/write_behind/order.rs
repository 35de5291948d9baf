//! Which queued writes may overtake which. A write stays behind an earlier one only if that could change its outcome.
//!
//! - Writes to one row keep their order.
//! - A write that refers to a parent follows the writes that create, delete or rename that parent.
//! - A write that deletes or renames a parent follows all writes to the tables that descend from it.
//! - A write that takes a unique value follows the others that take it, and any write that may free it.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::batch::ApplyBatch;
use super::queue::{Entry, Queue};
use crate::base::HashMap;
use crate::base::error::Error;
use crate::schema::{Action, Assigned, Key, TableName, Ties, UniqueKey, Value, Write};

/// For each table. It bounds the main thread's work for a batch.
const MOST_PRECEDENTS: usize = 8192;
/// A number that no entry comes after.
const NEVER: u64 = u64::MAX;

/// What is queued ahead of a batch's writes, outside the batch.
pub struct Precedents {
    /// Those to its table and that table's ancestors, other than plain updates.
    writes: Vec<Arc<Entry>>,
    /// From this number on, `writes` is incomplete.
    horizon: u64,
    /// The tables that descend from it, itself perhaps included, each with the number of its oldest such write.
    descendants: Vec<(Arc<Ties>, u64)>,
}

impl Precedents {
    pub fn gather(queue: &Queue, table: &TableName, ties: &Ties, batch: &[Arc<Entry>]) -> Self {
        let mut found = Self { writes: Vec::new(), horizon: NEVER, descendants: Vec::new() };
        let Some(last) = batch.iter().rfind(|entry| !entry.is_plain(ties)) else { return found };
        let is_outside = |entry: &&Arc<Entry>| batch.binary_search_by_key(&entry.number, |own| own.number).is_err();
        for (name, backlog) in queue.backlogs() {
            let mut tied = backlog.tied().take_while(|entry| entry.number < last.number).filter(is_outside);
            if ties.descends_from(name) || (name == table && ties.orders_rows(table)) {
                found.writes.extend(tied.by_ref().take(if ties.is_hidden { 0 } else { MOST_PRECEDENTS }).cloned());
                found.horizon = tied.next().map_or(NEVER, |entry| entry.number).min(found.horizon);
            }
            let own = backlog.ties().cloned().unwrap_or_else(|| Ties::hidden().into());
            if let Some(oldest) = own.descends_from(table).then(|| backlog.heads().find(is_outside)).flatten() {
                found.descendants.push((own, oldest.number));
            }
        }
        found
    }
}

/// The values that writes which stay behind have for one constraint, each with the number of the first such write.
#[derive(Clone, Default)]
struct Claims {
    known: HashMap<Vec<u8>, u64>,
    first_unknown: Option<u64>,
    first: Option<u64>,
}

/// The same for values that MySQL may take as equal. `None` where that cannot be told.
fn likeness(assigned: &Assigned) -> Option<Vec<u8>> {
    let Assigned::Values(values) = assigned else { return None };
    let mut likeness = Vec::new();
    for value in values {
        let bytes = value.bytes().filter(|bytes| bytes.is_ascii() || matches!(value, Value::Bytes(_)))?;
        let telling = bytes.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
        likeness.extend(telling.skip_while(|&&byte| byte == b'0').map(u8::to_ascii_lowercase));
        likeness.push(b',');
    }
    Some(likeness)
}

fn lower(first: &mut Option<u64>, number: u64) {
    *first = Some(first.unwrap_or(NEVER).min(number));
}

impl Claims {
    fn add(&mut self, assigned: &Assigned, number: u64) {
        if matches!(assigned, Assigned::Nothing) {
            return;
        }
        lower(&mut self.first, number);
        match likeness(assigned) {
            Some(likeness) => {
                _ = self.known.entry(likeness).and_modify(|own| *own = number.min(*own)).or_insert(number)
            }
            None => lower(&mut self.first_unknown, number),
        }
    }

    /// Whether a write before `number` may have the values that `assigned` gives.
    fn precede<'w>(&self, assigned: impl FnOnce() -> Assigned<'w>, number: u64) -> bool {
        let is_earlier = |first: Option<u64>| first.is_some_and(|first| first < number);
        is_earlier(self.first)
            && match assigned() {
                Assigned::Nothing => false,
                assigned => likeness(&assigned)
                    .is_none_or(|own| is_earlier(self.first_unknown) || is_earlier(self.known.get(&own).copied())),
            }
    }
}

fn taken_by<'w>(write: &'w Write, key: &UniqueKey) -> Assigned<'w> {
    match write.assigned(&key.columns) {
        _ if write.action == Action::Delete => Assigned::Nothing,
        _ if key.is_computed => Assigned::Unknown,
        Assigned::Values(_) if key.has_prefix => Assigned::Unknown,
        assigned => assigned,
    }
}

/// The writes that a batch leaves behind, as far as they bear on its other writes.
pub struct Order<'a> {
    job: &'a ApplyBatch,
    /// The first of each row.
    rows: HashMap<&'a Key, u64>,
    /// One for each of the table's unique keys.
    unique_values: Vec<Claims>,
    /// One for each of its foreign keys.
    parents: Vec<Claims>,
    /// The first of the batch's own.
    first: Option<u64>,
    /// The first that may free a unique value, if only by a cascade.
    first_freeing: Option<u64>,
}

impl<'a> Order<'a> {
    pub fn new(job: &'a ApplyBatch) -> Self {
        let mut order = Self {
            job,
            rows: HashMap::default(),
            unique_values: vec![Claims::default(); job.ties.unique_keys.len()],
            parents: vec![Claims::default(); job.ties.references.len()],
            first: None,
            first_freeing: None,
        };
        job.precedents.writes.iter().for_each(|entry| order.claim(entry));
        order
    }

    /// Splits the entries into those that may be tied to other rows, and the plain updates that can follow them.
    ///
    /// The first keep their order where it can matter. Otherwise new rows go first and in key order, because MySQL may
    /// have to wait for their gaps. The plain updates are grouped by row.
    pub fn stages(&self, entries: &[&'a Entry]) -> (Vec<&'a Entry>, Vec<&'a Entry>) {
        let ApplyBatch { ties, table, .. } = self.job;
        let last_tied: HashMap<&Key, u64> =
            entries.iter().filter(|entry| !entry.is_plain(ties)).map(|entry| (&entry.key, entry.number)).collect();
        let last_uprooting = entries.iter().rfind(|entry| ties.is_uprooted_by(&entry.write)).map(|entry| entry.number);
        let (mut new, mut tied) = (Vec::<&Entry>::new(), Vec::new());
        let mut plain = IndexMap::<&Key, Vec<&Entry>, RandomState>::default();
        let (is_ordered, mut seen) = (ties.orders_rows(table), crate::base::HashSet::default());
        for &entry in entries {
            if Some(entry.number) > last_tied.get(&entry.key).copied().max(last_uprooting) {
                plain.entry(&entry.key).or_default().push(entry);
            } else if !is_ordered && seen.insert(&entry.key) && entry.inserts() {
                new.push(entry);
            } else {
                tied.push(entry);
            }
        }
        new.sort_by_cached_key(|entry| entry.write.key_order());
        ([new, tied].concat(), plain.into_values().flatten().collect())
    }

    /// The entry stays in the queue.
    pub fn leave(&mut self, entry: &'a Entry) {
        self.rows.entry(&entry.key).or_insert(entry.number);
        lower(&mut self.first, entry.number);
        if !entry.is_plain(&self.job.ties) {
            self.claim(entry);
        }
    }

    fn claim(&mut self, Entry { write, number, .. }: &Entry) {
        let ApplyBatch { ties, table, .. } = self.job;
        if write.table == *table {
            for (key, claims) in ties.unique_keys.iter().zip(&mut self.unique_values) {
                claims.add(&taken_by(write, key), *number);
            }
        }
        for (reference, claims) in ties.references.iter().zip(&mut self.parents) {
            if reference.parent == write.table {
                // Nothing says which value an update takes away.
                let is_renamed = write.changes_any(&reference.referenced);
                claims
                    .add(&if is_renamed { Assigned::Unknown } else { write.assigned(&reference.referenced) }, *number);
            }
        }
        let is_own_change = write.table == *table && !ties.unique_keys.is_empty();
        if !matches!(write.action, Action::Insert(_)) && (is_own_change || ties.is_uprooted_by(write)) {
            lower(&mut self.first_freeing, *number);
        }
    }

    /// Whether the entry has to stay behind an earlier one.
    pub fn holds_back(&self, entry: &Entry) -> bool {
        let (ApplyBatch { ties, precedents, .. }, Entry { write, number, .. }) = (self.job, entry);
        if self.rows.get(&entry.key).is_some_and(|first| first < number) {
            return true;
        }
        if entry.is_plain(ties) {
            return false;
        }
        let is_after_own = self.first.is_some_and(|first| first < *number);
        let mut unique_values = ties.unique_keys.iter().zip(&self.unique_values);
        let mut parents = ties.references.iter().zip(&self.parents).filter(|_| write.action != Action::Delete);
        *number > precedents.horizon
            || (is_after_own && (ties.is_hidden || ties.is_uprooted_by(write)))
            || precedents.descendants.iter().any(|(ties, oldest)| oldest < number && ties.is_uprooted_by(write))
            || unique_values.any(|(key, claims)| claims.precede(|| taken_by(write, key), *number))
            || parents.any(|(reference, claims)| claims.precede(|| write.assigned(&reference.columns), *number))
    }

    /// Whether an earlier write that is still queued may take away the cause of the error.
    pub fn may_clear(&self, entry: &Entry, error: &Error) -> bool {
        const DUPLICATES: [u16; 2] = [1062, 1586];
        error.number.is_some_and(|number| DUPLICATES.contains(&number))
            && self.first_freeing.is_some_and(|first| first < entry.number)
    }
}
