//! Reads a call's ids, as keys, and its lists of columns. The table's key length says where one id ends.

use crate::base::error::{Code, Error, Result, shown};
use crate::schema::{Key, TableDef, slot};
use crate::services::Call;

pub const MOST_IDS: usize = 10_000;
/// MySQL allows no more columns in a key.
const MOST_PARTS: usize = 32;
/// Nor more in a table.
const MOST_COLUMNS: usize = 4096;

/// One id, and the arguments after it.
pub fn first<'a>(def: &TableDef, arguments: &'a [&'a [u8]]) -> Result<(Key, &'a [&'a [u8]])> {
    let (id, rest) = arguments.split_at_checked(def.key.len()).ok_or_else(|| incomplete(def))?;
    Ok((def.key_of(id)?, rest))
}

/// One id, with nothing after it.
pub fn only(def: &TableDef, arguments: &[&[u8]]) -> Result<Key> {
    match first(def, arguments)? {
        (key, []) => Ok(key),
        (_, [extra, ..]) => Err(Code::Err.because(format!("unexpected {} after the id", shown(extra)))),
    }
}

/// The number after an option.
pub fn positive(option: &[u8], number: Option<&[u8]>) -> Result<u64> {
    let number = number.and_then(|number| str::from_utf8(number).ok()?.parse().ok()).filter(|&number| number > 0);
    number.ok_or_else(|| Code::Err.because(format!("{} takes a whole number above 0", shown(option))))
}

/// Takes the count after `option`, and that many groups of `width` arguments.
pub fn counted<'a>(arguments: &mut &'a [&'a [u8]], width: usize, option: &str, what: &str) -> Result<&'a [&'a [u8]]> {
    let count = arguments.split_off_first().and_then(|count| str::from_utf8(count).ok()?.parse::<usize>().ok());
    let groups =
        count.filter(|count| (1..=MOST_COLUMNS).contains(count)).and_then(|count| arguments.split_off(..count * width));
    groups.ok_or_else(|| {
        Code::Err.because(format!("{option} takes a count from 1 to {MOST_COLUMNS}, then that many {what}"))
    })
}

pub fn all(def: &TableDef, arguments: &[&[u8]]) -> Result<Vec<Key>> {
    if !arguments.len().is_multiple_of(def.key.len()) {
        return Err(incomplete(def));
    }
    check_count(arguments.len() / def.key.len())?;
    arguments.chunks(def.key.len()).map(|id| def.key_of(id)).collect()
}

/// The same for a call that a cluster has routed by its first id.
pub fn in_one_slot(def: &TableDef, call: &Call) -> Result<Vec<Key>> {
    let (keys, ids) = (all(def, &call.arguments[2..])?, call.arguments[2..].iter().step_by(def.key.len()));
    match call.routed_by.filter(|_| keys.len() > 1).map(slot) {
        Some(first) if ids.into_iter().any(|id| slot(id) != first) => {
            Err(Code::CrossSlot.because("the ids are not all in the same slot"))
        }
        _ => Ok(keys),
    }
}

/// Refuses a call that no table could take, before its table is looked up.
pub fn check_size(arguments: &[&[u8]]) -> Result<()> {
    check_count(arguments.len() / MOST_PARTS)
}

fn check_count(ids: usize) -> Result<()> {
    if ids > MOST_IDS { Err(Code::Err.because(format!("a call may name at most {MOST_IDS} ids"))) } else { Ok(()) }
}

fn incomplete(def: &TableDef) -> Error {
    let (table, columns) = (shown(&def.label), def.key_names().join(", "));
    Code::BadId.because(format!("incomplete id: table {table} needs one argument for each key column ({columns})"))
}
