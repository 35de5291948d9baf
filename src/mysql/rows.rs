//! Reads a batch of rows by key.
//!
//! Queries use the text protocol, so each value is, byte for byte, what SELECT gives.

use std::borrow::Cow;

use crate::base::error::{Code, Error, Result};
use crate::base::{Allowance, HashMap};
use crate::schema::{JsonForm, Key, KeyType, Row, TableDef, ValueType, key, sql};
use xxhash_rust::xxh3::Xxh3;

use super::receiving::Incoming;
use super::wire_types::type_of;
use super::{Points, Session, foreign_keys, lineage};

const SUBQUERY_HAS_SEVERAL_ROWS: u16 = 1242;

/// For each key asked for: the row under its own key, no row, or why that one id failed. That is `Error::unread`
/// for the ids that the allowance did not reach.
pub type Found = Vec<Result<Option<(Key, Row)>>>;

/// The rows for `keys`, or `None` if the table no longer fits `def`.
pub fn fetch(
    session: &mut Session,
    points: &Points,
    def: &TableDef,
    keys: &[Key],
    allowance: &Allowance,
) -> Result<Option<Found>> {
    match fetch_together(session, points, def, keys, allowance) {
        Err(error) if error.is_missing_or_denied() => Ok(None),
        Err(error) if is_about_a_value(&error) => {
            if keys.len() == 1 {
                let refusal = Code::BadId.because(format!("the id does not fit the key column: {}", error.message));
                return Ok(Some(vec![Err(refusal)]));
            }
            let (left, right) = keys.split_at(keys.len() / 2);
            let halves =
                fetch(session, points, def, left, allowance)?.zip(fetch(session, points, def, right, allowance)?);
            Ok(halves.map(|(left, right)| left.into_iter().chain(right).collect()))
        }
        outcome => outcome,
    }
}

/// Whether MySQL refused an id that the column's character set or type cannot hold. One such id fails the whole
/// statement.
pub(super) fn is_about_a_value(error: &Error) -> bool {
    matches!(error.number, Some(1267 | 1270 | 1271 | 1292 | 1366 | 1525 | 3854 | 3988))
}

fn fetch_together(
    session: &mut Session,
    points: &Points,
    def: &TableDef,
    keys: &[Key],
    allowance: &Allowance,
) -> Result<Option<Found>> {
    let mut found: Found = vec![Ok(None); keys.len()];
    let mut unmatched: HashMap<&[u8], usize> = keys.iter().enumerate().map(|(index, key)| (&key[..], index)).collect();
    // MySQL prints a FLOAT rounded, so such a row's key cannot be read from the row.
    if !def.key.iter().any(|column| column.kind == KeyType::Float) {
        let sql = select(def, "", &any_of(def, keys));
        let Some(Selected { rows, is_cut }) = query(session, points, def, &sql, allowance)? else { return Ok(None) };
        let may_have_other_spellings = def.is_collated() && !rows.is_empty();
        for (row, _) in rows {
            let own = own_key(def, &row, &keys[0])?;
            let asked = if keys.len() == 1 && def.is_collated() { &keys[0] } else { &own };
            if let Some(index) = unmatched.remove(&asked[..]) {
                found[index] = Ok(Some((own, row)));
            }
        }
        if is_cut {
            unmatched.drain().for_each(|(_, index)| found[index] = Err(Error::unread()));
        }
        if unmatched.is_empty() || !may_have_other_spellings {
            return Ok(Some(found));
        }
    }
    // Only MySQL can say which id found which row: it marks each row with a 0 or 1 for every id that is still unmatched.
    let unmatched: Vec<usize> = unmatched.into_values().collect();
    let conditions: Vec<String> = unmatched.iter().map(|&index| equals(def, &keys[index])).collect();
    let marks = format!(", CONCAT({})", conditions.join(", "));
    let sql = select(def, &marks, &conditions.join(" OR "));
    let Some(Selected { rows, is_cut }) = query(session, points, def, &sql, allowance)? else { return Ok(None) };
    if is_cut {
        unmatched.iter().for_each(|&index| found[index] = Err(Error::unread()));
    }
    for (row, marks) in rows {
        let askers = unmatched.iter().zip(marks).filter(|(_, mark)| *mark == b'1');
        for (nth, (&index, _)) in askers.enumerate() {
            // Each further spelling gets a copy of its own.
            found[index] = if nth == 0 || allowance.admit_row(Row::footprint(def.columns.len(), row.size())) {
                Ok(Some((own_key(def, &row, &keys[index])?, row.clone())))
            } else {
                Err(Error::unread())
            };
        }
    }
    Ok(Some(found))
}

fn own_key(def: &TableDef, row: &Row, asked: &[u8]) -> Result<Key> {
    def.key_of(def.key.iter().enumerate().map(|(index, column)| match column.kind {
        KeyType::Float => key::parts(asked).nth(index).unwrap_or_default(),
        _ => Cow::Borrowed(row.get(column.column).unwrap_or_default()),
    }))
}

/// For a table with an integer key: the greatest id that it has, or that MySQL remembers handing out.
pub fn greatest_id(session: &mut Session, def: &TableDef) -> Result<i128> {
    let definition = foreign_keys::show_create(session, &def.name)?.unwrap_or_default();
    let next =
        definition.split_whitespace().find_map(|word| word.strip_prefix("AUTO_INCREMENT=")?.parse::<i128>().ok());
    let greatest = session.record(&format!(
        "SELECT MAX({}) FROM {}",
        sql::identifier(def.key_names()[0]),
        sql::table(&def.name)
    ))?;
    Ok(greatest.text(0).parse().unwrap_or(0).max(next.unwrap_or(0) - 1))
}

/// Gives `TableDef::shape` and `TableDef::types`.
pub fn shape(session: &mut Session, def: &TableDef) -> Result<(u64, Vec<ValueType>)> {
    let result = session.select(&select(def, "", "FALSE"))?;
    let columns = result.columns();
    let is_json = |index: usize| def.columns.get(index).is_some_and(|column| column.json == JsonForm::Embedded);
    let kind = |(index, column)| if is_json(index) { ValueType::Json } else { type_of(column) };
    Ok((digest(columns.as_ref()), columns.as_ref().iter().enumerate().map(kind).collect()))
}

fn digest(columns: &[mysql::Column]) -> u64 {
    let mut digest = Xxh3::new();
    for column in columns {
        digest.update(column.name_ref());
        digest.update(&[0, column.column_type() as u8, column.decimals()]);
        digest.update(&column.character_set().to_le_bytes());
        digest.update(&column.column_length().to_le_bytes());
    }
    digest.digest()
}

/// A row, with the value of the extra column that the query may have added.
type MarkedRow = (Row, Vec<u8>);

pub(super) struct Selected {
    pub rows: Vec<MarkedRow>,
    /// Whether more rows followed, which the allowance did not cover.
    pub is_cut: bool,
}

pub(super) fn query(
    session: &mut Session,
    points: &Points,
    def: &TableDef,
    sql: &str,
    allowance: &Allowance,
) -> Result<Option<Selected>> {
    match query_with_notes(session, points, def, sql, allowance) {
        // An ancestor's key is no longer unique.
        Err(error) if error.number == Some(SUBQUERY_HAS_SEVERAL_ROWS) => Ok(None),
        outcome => outcome,
    }
}

fn query_with_notes(
    session: &mut Session,
    points: &Points,
    def: &TableDef,
    sql: &str,
    allowance: &Allowance,
) -> Result<Option<Selected>> {
    let (takes_notes, mut listings, mut rows) = (!def.lineage.hops.is_empty(), Vec::new(), Vec::new());
    let mut incoming = Incoming::start(session, sql, allowance)?;
    let fits = incoming.with_columns(|columns| {
        let own = columns.iter().take_while(|column| !column.table_ref().is_empty()).count();
        own == def.columns.len() && digest(&columns[..own]) == def.shape
    });
    if !fits {
        return incoming.finish().map(|_| None);
    }
    while let Some(values) = incoming.next_row()? {
        let present = (0..def.columns.len()).filter_map(|index| Some((index, values.get(index)?)));
        let mut row = Row::new(def.columns.len(), present.clone().map(|(_, value)| value.len()).sum());
        present.for_each(|(index, value)| row.set(index, value));
        let mut extras = (def.columns.len()..).map(|index| values.get(index).unwrap_or_default().to_vec());
        if takes_notes {
            listings.extend(extras.next());
        }
        rows.push((row, extras.next().unwrap_or_default()));
    }
    let is_cut = incoming.finish()?;
    if takes_notes {
        for ((row, _), notes) in rows.iter_mut().zip(lineage::notes(session, points, def, &listings)?) {
            row.notes = notes;
        }
    }
    Ok(Some(Selected { rows, is_cut }))
}

pub(super) fn select(def: &TableDef, extra: &str, condition: &str) -> String {
    let listed = || def.columns.iter().map(|column| sql::identifier(&column.name)).collect::<Vec<_>>().join(", ");
    let columns = if def.is_star { "*".to_owned() } else { listed() };
    let ancestors = lineage::column(def).map(|column| format!(", {column}")).unwrap_or_default();
    format!("SELECT {columns}{ancestors}{extra} FROM {} WHERE {condition}", sql::table(&def.name))
}

pub(super) fn any_of(def: &TableDef, keys: &[Key]) -> String {
    let [column] = &def.key[..] else {
        return keys.iter().map(|key| equals(def, key)).collect::<Vec<_>>().join(" OR ");
    };
    let mut condition = format!("{} IN ", sql::identifier(&def.columns[column.column].name));
    for (index, value) in keys.iter().flat_map(|key| key::parts(key)).enumerate() {
        condition.push(if index == 0 { '(' } else { ',' });
        sql::push_literal(&mut condition, &column.kind, &value);
    }
    condition + ")"
}

fn equals(def: &TableDef, key: &[u8]) -> String {
    let parts = def.key.iter().zip(key::parts(key)).map(|(column, value)| {
        let mut part = format!("{} = ", sql::identifier(&def.columns[column.column].name));
        sql::push_literal(&mut part, &column.kind, &value);
        part
    });
    format!("({})", parts.collect::<Vec<_>>().join(" AND "))
}
