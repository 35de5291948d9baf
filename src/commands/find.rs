//! FIND.

use super::options::ReadOptions;
use super::{ids, on_table};
use crate::base::error::{Code, Result, shown};
use crate::ports::Permission;
use crate::runtime::{Turn, operations};
use crate::schema::{Find, Name, TableDef, key};
use crate::services::reads::{Quantity, Request};
use crate::services::{Call, Outcome, tables};
use smallvec::SmallVec;

/// MySQL allows no more in an index.
const MOST_COLUMNS: usize = 32;

pub fn find(turn: &mut Turn, call: &Call) -> Outcome {
    on_table(turn, call, |turn, table| {
        let def = &table.def;
        call.authorize(&def.stem, Permission::ReadEveryRow)?;
        let columns = matched_columns(def, call.arguments[2])?;
        let too_few = || Code::Err.because(format!("too few: give a value for each of the {} columns", columns.len()));
        let (values, mut words) = call.arguments[3..].split_at_checked(columns.len()).ok_or_else(too_few)?;
        let (mut options, mut limit) = (ReadOptions::default(), None);
        while let Some(word) = words.split_off_first() {
            if word.eq_ignore_ascii_case(b"LIMIT") && limit.is_none() {
                limit = Some(ids::positive(word, words.split_off_first().copied())?);
            } else if !options.take(def, word, &mut words)? {
                let problem = format!(
                    "unexpected {} after the values; expected FIELDS, LIMIT, JSON, COLUMNS or FRESH",
                    shown(word)
                );
                return Err(Code::Err.because(problem).into());
            }
        }
        let mut options = options.checked(1)?;

        // A cluster routes by the first value. The order of the others makes no difference.
        let mut pairs: SmallVec<[(usize, &[u8]); 4]> = columns.into_iter().zip(values.iter().copied()).collect();
        pairs[1..].sort_unstable();
        let names = || pairs.iter().map(|&(column, _)| def.columns[column].name.as_str());
        let name = || Name::Find(Find { table: def.name.clone(), columns: names().map(String::from).collect() });
        let query = tables::find_made(&turn.cx, call, &key::find_stem(turn.cx.prefix(), &def.label, names()), name)?;
        let values: SmallVec<[&[u8]; 4]> = pairs.iter().map(|&(_, value)| value).collect();
        let mut key = query.def.key_of(&[], &values)?;
        if let Some((plan, limit)) = query.def.find_plan().zip(limit) {
            plan.add_limit(&mut key, limit);
        }
        // The two definitions were loaded at different times, so DDL may have moved a column.
        let position = |&column: &usize| {
            let name = &def.columns[column].name;
            let found = query.def.columns.iter().position(|(own, _)| own == name);
            found.ok_or_else(|| Code::NoColumn.because(format!("column {} is being added or dropped", shown(name))))
        };
        options.columns = options.columns.map(|picked| picked.iter().map(position).collect()).transpose()?;
        let (wants_fresh, view) = (options.wants_fresh, options.view_of_result());
        operations::read(
            turn,
            call,
            Request { target: query.into(), view, quantity: Quantity::One, wants_fresh },
            &[key],
        )
    })
}

fn matched_columns(def: &TableDef, list: &[u8]) -> Result<SmallVec<[usize; 4]>> {
    // One column's name may have a comma in it.
    if let Some(column) = def.columns.iter().position(|column| column.name.as_bytes() == list) {
        return Ok([column].into_iter().collect());
    }
    let mut columns = SmallVec::new();
    for name in list.split(|&byte| byte == b',') {
        let column = def.column(name)?;
        if columns.contains(&column) || columns.len() == MOST_COLUMNS {
            return Err(Code::Err.because(format!("name each column once, and at most {MOST_COLUMNS}")));
        }
        columns.push(column);
    }
    Ok(columns)
}
