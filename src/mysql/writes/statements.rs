//! Writes as SQL, one row or many to a statement.

use std::mem::{Discriminant, discriminant};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::schema::sql::{self, identifier};
use crate::schema::{Change, Field, TableName, Value, Write};

/// A CASE is searched once for each row, so longer statements would cost more for each.
pub const ROWS_PER_STATEMENT: usize = 128;
/// A larger row goes in a statement of its own.
const LARGE_ROW: usize = 4096;

/// A row's id and its changes.
pub type Update<'a> = (&'a Vec<Field>, &'a Vec<Change>);

fn literal(value: &Value) -> String {
    let is_numeric = |byte: u8| byte.is_ascii_digit() || matches!(byte, b'.' | b'-' | b'e');
    match value {
        Value::Null => "NULL".into(),
        // A queued value has been in Redis, where anyone with the permission could have changed it.
        Value::Number(text) if text.bytes().all(is_numeric) && text.parse::<f64>().is_ok() => text.clone(),
        Value::Number(text) | Value::Text(text) => sql::text(text),
        Value::Bytes(bytes) => sql::bytes(bytes),
    }
}

pub fn is_row(id: &[Field]) -> String {
    let parts = id.iter().map(|Field(column, value)| format!("{} = {}", identifier(column), literal(value)));
    parts.reduce(|all, part| all + " AND " + &part).unwrap_or_else(|| "FALSE".into())
}

pub fn is_any_row(ids: &[&Vec<Field>]) -> String {
    match &ids[0][..] {
        [Field(column, _)] => format!("{} IN ({})", identifier(column), list(ids.iter().map(|id| literal(&id[0].1)))),
        _ => ids.iter().map(|id| is_row(id)).collect::<Vec<_>>().join(" OR "),
    }
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn delete(write: &Write) -> String {
    format!("DELETE FROM {} WHERE {}", sql::table(&write.table), is_row(&write.id))
}

/// One INSERT for several rows, which must have the same columns.
pub fn insert(table: &TableName, rows: &[Vec<&Field>]) -> String {
    let values = rows.iter().map(|row| format!("({})", list(row.iter().map(|field| literal(&field.1)))));
    let columns = list(rows[0].iter().map(|field| identifier(&field.0)));
    format!("INSERT INTO {} ({columns}) VALUES {}", sql::table(table), list(values))
}

/// One UPDATE for several rows. They must change the same columns in the same way, with values of the same types.
pub fn update(table: &TableName, rows: &[Update]) -> String {
    let assignments = rows[0].1.iter().enumerate().map(|(index, change)| {
        let (Field(column, first), own) = (change.field(), |row: &Update| literal(&row.1[index].field().1));
        let value = match &rows[0].0[..] {
            _ if rows.iter().all(|row| row.1[index].field().1 == *first) => literal(first),
            [Field(key, Value::Number(_))] => {
                let cases = rows.iter().map(|row| format!(" WHEN {} THEN {}", literal(&row.0[0].1), own(row)));
                format!("CASE {}{} END", identifier(key), cases.collect::<String>())
            }
            _ => {
                let cases = rows.iter().map(|row| format!(" WHEN {} THEN {}", is_row(row.0), own(row)));
                format!("CASE{} END", cases.collect::<String>())
            }
        };
        let column = identifier(column);
        match change {
            Change::Set(_) => format!("{column} = {value}"),
            Change::Add(_) => format!("{column} = COALESCE({column}, 0) + {value}"),
        }
    });
    let ids: Vec<_> = rows.iter().map(|row| row.0).collect();
    format!("UPDATE {} SET {} WHERE {}", sql::table(table), list(assignments), is_any_row(&ids))
}

fn is_large<'a>(fields: impl Iterator<Item = &'a Field>) -> bool {
    fields.map(|field| field.1.bytes().map_or(0, <[u8]>::len)).sum::<usize>() > LARGE_ROW
}

/// Few statements for updates of different rows, each with the number of rows that it should find.
pub fn updates<'a>(rows: impl Iterator<Item = (&'a TableName, Update<'a>)>) -> Vec<(String, usize)> {
    // Values of different types must not meet in one CASE, which would convert them.
    type Shape<'a> = Vec<(&'a str, Option<Discriminant<Change>>, Discriminant<Value>)>;
    let mut groups: IndexMap<(&TableName, Shape, bool), Vec<Update>, RandomState> = IndexMap::default();
    for (table, (id, changes)) in rows {
        let fields = id
            .iter()
            .map(|field| (field, None))
            .chain(changes.iter().map(|own| (own.field(), Some(discriminant(own)))));
        let shape = fields.map(|(Field(column, value), kind)| (column.as_str(), kind, discriminant(value))).collect();
        groups.entry((table, shape, is_large(changes.iter().map(Change::field)))).or_default().push((id, changes));
    }
    let statements = groups.iter().flat_map(|((table, _, is_large), rows)| {
        rows.chunks(if *is_large { 1 } else { ROWS_PER_STATEMENT }).map(|rows| (update(table, rows), rows.len()))
    });
    statements.collect()
}

/// Few statements for inserts, in their order, each with the number of rows that it should add.
pub fn inserts(rows: &[(&TableName, Vec<&Field>)]) -> Vec<(String, usize)> {
    let alike = rows.chunk_by(|a, b| {
        let is_small = !is_large(a.1.iter().copied()) && !is_large(b.1.iter().copied());
        is_small && a.0 == b.0 && a.1.iter().map(|field| &field.0).eq(b.1.iter().map(|field| &field.0))
    });
    let statements = alike
        .flat_map(|rows| rows.chunks(ROWS_PER_STATEMENT))
        .map(|rows| (insert(rows[0].0, &rows.iter().map(|row| row.1.clone()).collect::<Vec<_>>()), rows.len()));
    statements.collect()
}
