//! GET, GETKEY, MGET, MGETJSON and KEY.

use super::options::ReadOptions;
use super::{ids, on_named_table, on_table};
use crate::base::error::{Code, Result, shown};
use crate::features::client_caches;
use crate::ports::{Permission, Reply};
use crate::runtime::{Turn, operations};
use crate::schema::{Key, TableDef, key};
use crate::services::reads::{Quantity, Request};
use crate::services::tables::Loaded;
use crate::services::{Call, Outcome, View};

/// How often FIELDS may name one column.
const MOST_REPEATS: usize = 4;

pub fn get(turn: &mut Turn, call: &Call) -> Outcome {
    on_table(turn, call, |turn, table| {
        let (key, options) = ids::first(&table.def, &call.arguments[2..])?;
        get_one(turn, call, table, key, options)
    })
}

pub fn get_key(turn: &mut Turn, call: &Call) -> Outcome {
    let (given, prefix) = (call.arguments[1], turn.cx.prefix());
    let misfit = |what: String| Code::BadId.because(format!("{} is not a row's key; {what}", shown(given)));
    let label = key::label(prefix, given).ok_or_else(|| misfit(format!("expected {prefix}:<table>:{{<id>}}")))?;
    let outcome = on_named_table(turn, call, &label, |turn, table| {
        let parts: Vec<_> = key::parts(given).take(table.def.key.len() + 1).collect();
        let key = ids::only(&table.def, &parts.iter().map(|part| &**part).collect::<Vec<_>>())?;
        // Redis has routed the call, and will track it, by exactly this name.
        if *key != *given {
            return Err(misfit(format!("that row's is {}", shown(&key))).into());
        }
        get_one(turn, call, table, key, &call.arguments[2..])
    });
    client_caches::track(&mut turn.cx, call, given, &outcome);
    outcome
}

fn get_one(turn: &mut Turn, call: &Call, table: Loaded, key: Key, options: &[&[u8]]) -> Outcome {
    let (view, wants_fresh) = parse_options(&table.def, options)?;
    operations::read(turn, call, Request { target: table.into(), view, quantity: Quantity::One, wants_fresh }, &[key])
}

fn parse_options<'a>(def: &TableDef, mut options: &'a [&'a [u8]]) -> Result<(View, bool)> {
    let mut given = ReadOptions::default();
    while let Some(word) = options.split_off_first() {
        if !given.take(def, word, &mut options)? {
            let (word, key) = (shown(word), def.key_names().join(", "));
            return Err(Code::Err
                .because(format!("unexpected {word} after the id ({key}); expected FIELDS, JSON, COLUMNS or FRESH")));
        }
    }
    let wants_fresh = given.wants_fresh;
    Ok((given.checked(MOST_REPEATS)?.view_of_row(), wants_fresh))
}

pub fn mget(turn: &mut Turn, call: &Call) -> Outcome {
    get_many(turn, call, View::Pairs(None))
}

pub fn mget_json(turn: &mut Turn, call: &Call) -> Outcome {
    get_many(turn, call, View::Json(None))
}

fn get_many(turn: &mut Turn, call: &Call, view: View) -> Outcome {
    ids::check_size(call.arguments)?;
    on_table(turn, call, |turn, table| {
        let keys = ids::in_one_slot(&table.def, call)?;
        let request = Request { target: table.into(), view, quantity: Quantity::Many, wants_fresh: false };
        operations::read(turn, call, request, &keys)
    })
}

pub fn key(turn: &mut Turn, call: &Call) -> Outcome {
    on_table(turn, call, |turn, table| {
        let key = ids::only(&table.def, &call.arguments[2..])?;
        if !table.def.is_collated() {
            call.authorize(&key, Permission::Read)?;
            return Ok(Reply::Bulk(key.to_vec()));
        }
        // Only the row knows how its id is spelled.
        let request = Request { target: table.into(), view: View::Key, quantity: Quantity::One, wants_fresh: false };
        operations::read(turn, call, request, &[key])
    })
}
