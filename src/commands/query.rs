//! QUERY.

use crate::engine::{Call, Engine, Halt, Quantity, Request, View};
use crate::error::{Code, Error, shown};
use crate::reply::Reply;

pub fn query(engine: &mut Engine, call: &Call) -> Result<Reply, Halt> {
    let table = engine.find_query(call, call.arguments[1])?;
    let def = engine.cache.table(table).ok_or_else(Error::internal)?.def.clone();
    let query = def.query.as_ref().ok_or_else(Error::internal)?;
    let count = query.parameters.len();
    let misuse = |problem: String| {
        let name = shown(&def.label);
        Code::Err.because(format!("{problem}: query {name} takes {count} parameter(s), then JSON or FRESH"))
    };
    let (values, mut options) = call.arguments[2..].split_at_checked(count).ok_or_else(|| misuse("too few".into()))?;
    // A cluster routes by the argument after the name, so a query without parameters may repeat its name there.
    if count == 0 && options.first() == Some(&call.arguments[1]) {
        options = &options[1..];
    }
    let (mut view, mut wants_fresh) = (View::Rows, false);
    for word in options {
        match word {
            _ if word.eq_ignore_ascii_case(b"JSON") => view = View::JsonRows,
            _ if word.eq_ignore_ascii_case(b"FRESH") => wants_fresh = true,
            _ => return Err(misuse(format!("unexpected {}", shown(word))).into()),
        }
    }
    let key = query.key_of(&def.label, &def.stem, values)?;
    engine.read(call, Request { table, def, view, quantity: Quantity::One, wants_fresh }, &[key])
}
