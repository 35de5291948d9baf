//! Runs a catalog's query, and gives its result with what it depends on.

use mysql::consts::ColumnType;
use mysql::{ResultSet, Text, Value};

use super::interests::{self, Arguments, Ending};
use super::{Points, Session};
use crate::base::Allowance;
use crate::base::buffers::receiving;
use crate::base::error::{Code, Result};
use crate::schema::{Column, JsonForm, QueryDef, Row, result_set};

const BINARY_CHARSET: u16 = 63;

pub fn fetch(
    session: &mut Session,
    points: &Points,
    query: &QueryDef,
    key: &[u8],
    most_bytes: usize,
    wants_row_keys: bool,
    allowance: &Allowance,
) -> Result<Row> {
    let arguments = Arguments::new(query, key);
    if query.calls_stored_function {
        session.run("SET SESSION TRANSACTION READ ONLY")?;
    }
    let select = query.template.render(|index| arguments.literal(index));
    let outcome =
        receiving(|| session.select_as_application(&select, |result| read(result, query, most_bytes, allowance)));
    if query.calls_stored_function {
        session.run("SET SESSION TRANSACTION READ WRITE")?;
    }
    let (builder, ending) = outcome?;
    let mut row = builder.finish();
    if !query.is_timed {
        row.interests = interests::find(session, points, query, &arguments, ending, wants_row_keys)?.into();
    }
    Ok(row)
}

fn read(
    result: ResultSet<Text>,
    query: &QueryDef,
    most_bytes: usize,
    allowance: &Allowance,
) -> Result<(result_set::Builder, Ending)> {
    // The column that orders a page comes last, and is not part of the result.
    let has_order = query.page.as_ref().is_some_and(|page| page.order.is_some());
    let count = result.columns().as_ref().len().saturating_sub(has_order.into());
    let describe = |(index, column): (usize, &mysql::Column)| {
        // An expression is named by its text, which has the literals in it. DDL may have changed the other columns.
        let is_same = |(name, _): &&(String, bool)| {
            count == query.columns.len() && (name.contains('?') || *name == column.name_str())
        };
        let (name, is_json) =
            query.columns.get(index).filter(is_same).cloned().unwrap_or_else(|| (column.name_str().into(), false));
        Column { json: if is_json { JsonForm::Embedded } else { json_form(column) }, name }
    };
    let mut builder =
        result_set::Builder::new(result.columns().as_ref()[..count].iter().enumerate().map(describe).collect());
    let mut ending = Ending::default();
    for row in result {
        let row = row?;
        let value = |index| if let Some(Value::Bytes(bytes)) = row.as_ref(index) { Some(&bytes[..]) } else { None };
        builder.push(value);
        ending = Ending { rows: ending.rows + 1, last_key: value(count).map(<[u8]>::to_vec) };
        if builder.size() > most_bytes {
            let problem = format!("the result is larger than mycache.max-result-bytes ({most_bytes}); add a LIMIT");
            return Err(Code::Err.because(problem));
        }
        allowance.grow_to(builder.size());
    }
    Ok((builder, ending))
}

fn json_form(column: &mysql::Column) -> JsonForm {
    use ColumnType::*;
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => JsonForm::Number,
        MYSQL_TYPE_JSON => JsonForm::Embedded,
        MYSQL_TYPE_NEWDECIMAL | MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            JsonForm::Text
        }
        _ if column.character_set() == BINARY_CHARSET => JsonForm::Base64,
        _ => JsonForm::Text,
    }
}
