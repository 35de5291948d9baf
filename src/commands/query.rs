//! QUERY and SQL.

use super::options::ReadOptions;
use crate::base::error::{Code, Error, shown};
use crate::features::sql::Asked;
use crate::runtime::{Turn, operations};
use crate::services::reads::{Quantity, Request};
use crate::services::{Call, Outcome, View, tables, topology};

const OPTIONS: &str = "JSON, COLUMNS or FRESH";

pub fn query(turn: &mut Turn, call: &Call) -> Outcome {
    let query = tables::find_query(&turn.cx, call, call.arguments[1])?;
    let count = query.def.parameters.len();
    let misuse = |problem: String| {
        let name = shown(&query.def.name);
        Code::Err.because(format!("{problem}: query {name} takes {count} parameter(s), then {OPTIONS}"))
    };
    let (values, mut options) = call.arguments[2..].split_at_checked(count).ok_or_else(|| misuse("too few".into()))?;
    // A cluster routes by the argument after the name, so a query without parameters may repeat its name there.
    if count == 0 && options.first() == Some(&call.arguments[1]) {
        options = &options[1..];
    }
    let (view, wants_fresh) = parse_options(options).map_err(misuse)?;
    let tag = if count == 0 { tag_without_parameters(turn, call)? } else { &[] };
    let key = query.def.key_of(tag, values)?;
    operations::read(turn, call, Request { target: query.into(), view, quantity: Quantity::One, wants_fresh }, &[key])
}

pub fn sql(turn: &mut Turn, call: &Call) -> Outcome {
    let Asked { query, key, options } = turn.source.sql.resolve(&mut turn.cx, call)?;
    let misuse = |problem: String| {
        let count = call.arguments.len() - 2 - options.len();
        Code::Err.because(format!("{problem}: the statement takes {count} parameter(s), then {OPTIONS}"))
    };
    let (view, wants_fresh) = parse_options(options).map_err(misuse)?;
    operations::read(turn, call, Request { target: query.into(), view, quantity: Quantity::One, wants_fresh }, &[key])
}

/// Gives the view, and whether the read must be fresh.
fn parse_options(options: &[&[u8]]) -> Result<(View, bool), String> {
    let mut given = ReadOptions::default();
    if let Some(word) = options.iter().find(|word| !given.take_flag(word)) {
        return Err(format!("unexpected {}", shown(word)));
    }
    let wants_fresh = given.wants_fresh;
    Ok((given.view_of_result(), wants_fresh))
}

/// What goes in the braces of the result's key: the name, unless a cluster has routed the call by an option.
fn tag_without_parameters<'a>(turn: &mut Turn, call: &'a Call) -> Result<&'a [u8], Error> {
    let name = call.arguments[1];
    match call.routed_by {
        _ if !turn.cx.redis.is_cluster() => Ok(name),
        Some(word) => Ok(word),
        None => topology::check_route(&mut turn.cx, name).map(|()| name),
    }
}
