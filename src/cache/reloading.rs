//! Decides when rows are read again with no client waiting. Such reads go out only while their table has no miss queued,
//! and are stored under the same rules as misses.

use super::Table;
use super::chores::Chores;
use super::judge::Judge;
use super::registry::Registry;
use super::turns::Turns;
use crate::base::Tick;
use crate::schema::Key;

/// A row that Redis would not take is tried this often. One that a change overtook is tried until it is stored.
const MOST_REFUSALS: u32 = 4;
/// Without row locks a proof may never come, so the attempts end after about a minute.
const MOST_WITHOUT_LOCKS: u32 = 80;

/// What became of a result, which decides whether it is read again.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Stored,
    /// It can never be stored.
    Unfit,
    /// Redis would not take it now.
    Refused,
    /// It was not stored, or only for the length of the bound.
    Unproven,
}

pub fn schedule(table: &mut Table, key: &[u8], due: Tick, judge: Judge, chores: &mut Chores) {
    if judge.may_reload(key) {
        chores.request_reload_by(due);
        if !table.reloads_mut().add(key, due, judge.memory().reloads()) {
            chores.report_gap(table);
        }
    }
}

/// Queues a batch of due reloads for each table that is otherwise idle.
pub fn queue_due(tables: &mut Registry, turns: &mut Turns, chores: &mut Chores, now: Tick) {
    if chores.next_reload().is_none_or(|next| next > now) {
        return;
    }
    let ready = tables.active().filter(|table| table.reloading() > 0 && table.misses().has_room_for_reloads());
    for id in ready.map(Table::id).collect::<Vec<_>>() {
        let Some(table) = tables.get_mut(id) else { continue };
        for _ in 0..table.batch_size() {
            let Some(key) = table.reloads_mut().pop_due(now) else { break };
            table.misses_mut().want_reload(key);
        }
        turns.join(table);
    }
    chores.set_next_reload(tables.active().filter_map(|table| table.reloads().next_due()).min());
}

/// Ends a key's reload, or has it tried again.
pub fn end(table: &mut Table, key: Key, outcome: Outcome, chores: &mut Chores, now: Tick) {
    match outcome {
        Outcome::Stored | Outcome::Unfit => table.reloads_mut().finish(&key),
        Outcome::Refused => {
            if !table.reloads_mut().retry(key, now, MOST_REFUSALS) {
                chores.report_gap(table);
            }
        }
        Outcome::Unproven if !table.coverage().is_watched() => table.reloads_mut().finish(&key),
        Outcome::Unproven => {
            let proof_will_come =
                table.def().may_lock_rows() && table.def().as_table().is_some_and(|def| def.is_transactional());
            table.reloads_mut().retry(key, now, if proof_will_come { u32::MAX } else { MOST_WITHOUT_LOCKS });
        }
    }
    if let Some(due) = table.reloads().next_due() {
        chores.request_reload_by(due);
    }
}
