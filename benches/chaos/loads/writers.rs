//! Writes through the module.

use super::User;
use crate::connections::outcome_of;
use crate::ledger::Addition;
use crate::stage::{REJECTING_ROWS, ROWS};

pub fn queued_increments(user: &mut User) {
    increment(user, "counters", 25);
}

pub fn queued_increment_of_locked(user: &mut User) {
    increment(user, "locked", 1);
}

pub fn write_through(user: &mut User) {
    increment(user, "accounts", 1);
}

/// `code` is unique, and row 0 has this one.
pub fn rejected_write(user: &mut User) {
    let id = ROWS + user.rng.usize(..REJECTING_ROWS);
    let reply = user.redis.call(&format!("MYCACHE.UPDATE counters {id} FIELDS 1 code 0"));
    user.run.rejections.add(outcome_of(&reply));
}

fn increment(user: &mut User, table: &str, count: usize) {
    let ledger = user.run.ledger(table);
    let additions: Vec<Addition> = (0..count).map(|_| ledger.begin(&mut user.rng)).collect();
    let line = |Addition { id, amount }: &Addition| format!("MYCACHE.INCRBY {table} {id} v {amount}");
    let lines: Vec<String> = additions.iter().map(line).collect();
    for (addition, reply) in additions.iter().zip(user.redis.pipeline(&lines)) {
        ledger.settle(addition, outcome_of(&reply));
    }
}
