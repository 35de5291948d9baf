//! Takes the results of reads: has them judged, stores those that pass, and answers their readers.

use std::rc::Rc;

use super::absences::Absences;
use super::aliases::Aliases;
use super::chores::Chores;
use super::eviction::Evictor;
use super::interest_index::InterestIndex;
use super::judge::{Judge, ReadResult};
use super::open_changes::OpenChanges;
use super::recent_changes::{KnownChange, ReadStart};
use super::reloading::{self, Outcome};
use super::reloads::RELOAD_DELAY;
use super::turns::Turns;
use super::{Answer, Batch, Count, Coverage, Proof, Stamp, Store, Table, Ticket, batches, spelling};
use crate::base::Clock;
use crate::base::error::{Error, Result};
use crate::schema::{Key, Row};

/// What storing one table's results uses.
pub struct Storer<'a> {
    pub table: &'a mut Table,
    pub judge: Judge<'a>,
    pub clock: &'a Clock,
    pub open_changes: &'a mut OpenChanges,
    pub absences: &'a mut Absences,
    pub aliases: &'a mut Aliases,
    pub interests: &'a mut InterestIndex,
    pub turns: &'a mut Turns,
    pub chores: &'a mut Chores,
}

impl Storer<'_> {
    /// `found` has an outcome for each of the batch's keys.
    pub fn settle_batch(
        &mut self,
        store: &mut dyn Store,
        batch: &Batch,
        found: Vec<Result<Option<(Key, Row)>>>,
        proof: &Proof,
        mut answer: impl FnMut(Ticket, Answer),
    ) {
        let Some(read) = self.table.misses_mut().end(batch.sent) else { return };
        let (start, mut unread) = (read.start.with_watermark(proof.visible), Vec::new());
        for ((key, sent), found) in read.keys.into_iter().zip(found) {
            if found.as_ref().is_err_and(Error::is_unread) {
                unread.push((key, sent));
                continue;
            }
            let found = found.map(|found| found.map(Rc::new));
            let (suits_late_readers, outcome) = match &found {
                Ok(found) => {
                    let result =
                        ReadResult { asked: &key, found: found.as_deref(), start, was_free: proof.free.contains(&key) };
                    let stamp = self.stamp_if_current(result).filter(|_| store.is_primary());
                    let overrules = sent.early.wants_fresh || (sent.early.is_reload && found.is_none());
                    let outcome = match stamp {
                        Some(_) if sent.early.tickets.is_empty() && self.would_crowd(store, result) => Outcome::Refused,
                        Some(stamp) if !sent.is_superseded => self.keep(store, result, stamp, overrules),
                        _ => Outcome::Unproven,
                    };
                    (stamp.is_some(), outcome)
                }
                // An error goes to everyone, so that failures do not multiply into retries.
                Err(error) => (true, if error.is_outage() { Outcome::Unproven } else { Outcome::Unfit }),
            };
            self.table.misses_mut().note_overtaken(!suits_late_readers);
            if sent.early.is_reload {
                reloading::end(self.table, key.clone(), outcome, self.chores, self.clock.now());
            }
            sent.early.tickets.iter().for_each(|&ticket| answer(ticket, found.clone()));
            if suits_late_readers {
                sent.late.tickets.iter().for_each(|&ticket| answer(ticket, found.clone()));
            } else if sent.late.deadline > start.sent && !sent.has_backup {
                batches::enqueue(self.table, key, sent.late, self.judge, self.turns);
            }
        }
        if !unread.is_empty() {
            for (key, sent) in unread.into_iter().rev() {
                self.table.misses_mut().put_back(key, sent);
            }
            self.turns.join(self.table);
        }
    }

    /// Whether a mirror's row that nobody has asked for would take the place of other keys.
    fn would_crowd(&self, store: &mut dyn Store, result: ReadResult) -> bool {
        let is_mirrored_row = self.table.is_mirror() && result.found.is_some();
        is_mirrored_row && store.is_nearly_full() && store.stamp(result.key()).is_none()
    }

    /// Stores some of a range's rows. Those that cannot be stored yet become reloads.
    pub fn settle_range(&mut self, store: &mut dyn Store, rows: &[(Key, Row)], start: ReadStart) {
        for found in rows {
            let result = ReadResult { asked: &found.0, found: Some(found), start, was_free: false };
            let outcome = self.stamp_if_current(result).map(|stamp| self.keep(store, result, stamp, false));
            if !matches!(outcome, Some(Outcome::Stored | Outcome::Unfit)) {
                reloading::schedule(
                    self.table,
                    &found.0,
                    self.clock.now().after(RELOAD_DELAY),
                    self.judge,
                    self.chores,
                );
            }
        }
    }

    /// Asks the judge, and records what the result has shown, whether or not it is current.
    pub fn stamp_if_current(&mut self, result: ReadResult) -> Option<Stamp> {
        if let Some((own, _)) = result.found {
            self.aliases.learn(self.table, result.asked, own);
        }
        let ruling = self.judge.rule_on(self.table, result, self.open_changes, self.clock.now());
        if ruling.closes_row && self.open_changes.close_row(result.key()) {
            // Another read that is out may have run before the lock was free.
            let change = KnownChange::unlogged(self.clock.event());
            self.table.changes_mut().add_row(spelling::fingerprint(result.key()), change);
        }
        if ruling.stamp.is_none() {
            self.table.stats_mut().add(Count::FillsCancelled);
        }
        ruling.stamp
    }

    /// `overrules` says that the result may show a change that no feed reported, so that what it contradicts must go.
    fn keep(&mut self, store: &mut dyn Store, result: ReadResult, stamp: Stamp, overrules: bool) -> Outcome {
        if !self.judge.may_keep(self.table, result.key()) {
            return Outcome::Unfit;
        }
        let if_stored = if stamp.is_watched { Outcome::Stored } else { Outcome::Unproven };
        let Some((own, row)) = result.found else {
            if overrules {
                self.evictor().remove_spellings(store, result.asked);
            }
            if self.judge.may_keep_absences(self.table) {
                self.absences.insert(result.asked, stamp);
            }
            return if_stored;
        };
        let fits = self.judge.may_keep_row(self.table, row) && self.table.is_worth_storing();
        let is_stored = fits && self.put(store, own, row, stamp);
        self.table.stats_mut().add(if is_stored { Count::RowsStored } else { Count::FillsSkipped });
        if overrules {
            self.absences.remove(result.asked);
            self.absences.remove(own);
            if !is_stored {
                self.evictor().remove(store, own);
            }
        }
        if !is_stored {
            return if fits { Outcome::Refused } else { Outcome::Unfit };
        }
        if_stored
    }

    /// Returns whether the store took the row.
    fn put(&mut self, store: &mut dyn Store, key: &Key, row: &Row, stamp: Stamp) -> bool {
        // Shortened at random, so that rows loaded together do not expire together.
        let life = self.judge.lifetime(self.table, stamp).map(|life| life.mul_f64(1.0 - fastrand::f64() / 10.0));
        let is_dead = |old| self.judge.read_at(self.table, key, old, self.clock.now()).is_none();
        let replaces_dropped = self.table.stats().awaits_sweep() && store.stamp(key).is_some_and(is_dead);
        if !store.put(self.table.def(), key, row, stamp, life) {
            return false;
        }
        if replaces_dropped {
            self.table.stats_mut().add_dropped_entry();
        }
        self.table.validity_mut().note_stored(stamp);
        self.table.misses_mut().note_fill(self.clock.now().since(stamp.sent));
        if spelling::is_exotic(self.table.def(), key) {
            self.table.exotic_keys_mut().note(key, self.judge.memory().exotic_keys());
        }
        if *self.table.coverage() == Coverage::Binlog && !row.interests.is_empty() {
            let result = self.table.index_mut().insert(key, row.interests.clone());
            self.interests.insert(self.table.id(), &result);
            self.table.index_mut().keep_pace(store);
        }
        true
    }

    fn evictor(&mut self) -> Evictor<'_> {
        let Self { table, judge, clock, absences, aliases, chores, .. } = self;
        Evictor { table, judge: *judge, clock, absences, aliases, chores }
    }
}
