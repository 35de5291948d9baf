//! Tells a real refusal from one that DDL has caused by landing between the statements that read a definition.
//!
//! A lock would keep DDL out, but would hold up the application's DDL and everything queued behind it.

use crate::base::error::Result;

/// A failure is believed once it has come this many times in a row.
const REPEATS: usize = 3;
/// A column that comes and goes fails each try alike, and nothing else is as likely to hit several tries.
const REPEATS_OF_UNKNOWN_COLUMN: usize = 8;
const UNKNOWN_COLUMN: u16 = 1054;
const MOST_TRIES: usize = 16;

/// Runs `read` until it succeeds or keeps failing in the same way.
pub fn despite_ddl<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failures = Vec::new();
    loop {
        let error = match read() {
            Err(error) if !error.is_outage() => error,
            outcome => return outcome,
        };
        let repeats = 1 + failures.iter().rev().take_while(|earlier| **earlier == error).count();
        let needed = if error.number == Some(UNKNOWN_COLUMN) { REPEATS_OF_UNKNOWN_COLUMN } else { REPEATS };
        if repeats == needed || failures.len() + 1 == MOST_TRIES {
            return Err(error);
        }
        failures.push(error);
    }
}
