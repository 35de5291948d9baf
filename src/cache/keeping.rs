//! Judges one result of a read, and stores it if it is proven current.

use super::notices::Vantage;
use super::{Cache, Count, Stamp, Store, spelling};
use crate::model::{Key, Row, STAMP_FIELD, TableId};

/// Once a batch has stored this much, its other rows are only served. That bounds the main thread's work when rows
/// turn out larger than the batch was cut for.
pub const MOST_STORED_BYTES: usize = 4 << 20;

pub struct Landed<'a> {
    pub table: TableId,
    pub asked: &'a Key,
    pub found: Option<&'a (Key, Row)>,
    pub vantage: Vantage,
}

impl Cache {
    /// Whether the result could be served as an entry. `was_free` says that its key was locked without waiting.
    pub(super) fn is_current(&mut self, result: &Landed, was_free: bool) -> bool {
        let Landed { table: id, asked, found, vantage } = *result;
        let Some(table) = self.tables.get_mut(&id) else { return false };
        found.iter().for_each(|(_, row)| table.fills.saw_row_of(row.size()));
        let is_overtaken = match found {
            Some((own, _)) => table.notices.overtake_row(&table.def, own, vantage),
            None => table.notices.overtake_absence(&table.def, asked, vantage),
        };
        let stamp = Stamp { sent: vantage.sent, is_watched: table.coverage.is_watched() };
        let is_recent = table.doubt(stamp, self.binlog_current, self.clock.now()) < self.rules.max_stale;
        found.iter().for_each(|(own, _)| self.learn_spelling(id, asked, own));
        let is_current =
            !is_overtaken && is_recent && self.prove(id, asked, found.map(|(own, _)| own), vantage.sent, was_free);
        if let Some(table) = self.tables.get_mut(&id).filter(|_| !is_current) {
            table.stats.add(Count::FillsCancelled);
        }
        is_current
    }

    /// `room` is what is left of the batch's `MOST_STORED_BYTES`.
    pub(super) fn keep(&mut self, store: &mut impl Store, result: &Landed, was_fresh: bool, room: &mut usize) {
        let Landed { table: id, asked, found, vantage } = *result;
        let Some(table) = self.tables.get_mut(&id) else { return };
        let (def, stamp) = (&table.def, Stamp { sent: vantage.sent, is_watched: table.coverage.is_watched() });
        let Some((own, row)) = found else {
            if was_fresh {
                self.remove_spellings(store, id, asked);
            }
            if !self.rules.negative_ttl.is_zero() {
                self.absences.put(spelling::identity(asked), stamp);
            }
            return;
        };
        let fits = *room > 0
            && row.size() <= self.rules.max_row_bytes
            && def.columns.iter().all(|column| column.name != STAMP_FIELD);
        // Shortened at random, so that rows loaded together do not expire together.
        let life = table.coverage.lifetime(&self.rules).map(|life| life.mul_f64(1.0 - fastrand::f64() / 10.0));
        let is_stored = fits && store.put(def, own, row, stamp, life);
        if is_stored {
            (table.has_entries, *room) = (true, room.saturating_sub(row.size()));
        }
        table.stats.add(if is_stored { Count::RowsStored } else { Count::FillsSkipped });
        // A FRESH read may have found a change that no notice reported. What it contradicts must go.
        if was_fresh {
            self.absences.pop(&spelling::identity(asked));
            self.absences.pop(&spelling::identity(own));
            if !is_stored {
                self.remove(store, id, own);
            }
        }
    }
}
