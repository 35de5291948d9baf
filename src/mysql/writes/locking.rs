//! Takes a write's locks ahead of it, by SELECT. Only a SELECT can skip a locked row, or on MySQL refuse to wait.

use super::statements::{is_any_row, is_row};
use super::transaction::Transaction;
use crate::base::error::Result;
use crate::mysql::{Flavor, Session};
use crate::schema::sql::{self, identifier};
use crate::schema::{Action, Assigned, Field, TableName, Ties, Write};

#[derive(Clone, Copy, PartialEq)]
pub enum RowLock {
    Taken,
    /// Another transaction has it.
    Busy,
    /// The row was not found, or the account may not lock it. Only the write itself can tell more.
    Unknown,
}

/// The table as it has to be named so that no other rows are scanned, and locked.
fn by_key(ties: &Ties, table: &TableName) -> String {
    sql::table(table) + if ties.has_primary_key { " FORCE INDEX (PRIMARY)" } else { "" }
}

/// Statements that lock the rows of one table's writes, their parents, and the rows that have their unique values.
///
/// They leave out gaps, and the rows that triggers and cascades reach.
pub fn statements(session: &Session, ties: &Ties, writes: &[&Write]) -> Vec<String> {
    let Some(table) = writes.first().map(|write| &write.table) else { return Vec::new() };
    let shared = if session.flavor == Flavor::MariaDb { "LOCK IN SHARE MODE" } else { "FOR SHARE" };
    let lock = |source: String, rows: Vec<Vec<Field>>, mode: &str| {
        let rows: Vec<_> = rows.iter().collect();
        (!rows.is_empty()).then(|| format!("SELECT COUNT(*) FROM {source} WHERE {} {mode}", is_any_row(&rows)))
    };
    // The values that the writes give to `columns`, under `names`.
    let given = |columns: &[String], names: &[String]| {
        let rows = writes.iter().filter(|write| write.action != Action::Delete).filter_map(|write| {
            let Assigned::Values(values) = write.assigned(columns) else { return None };
            Some(names.iter().zip(values).map(|(name, value)| Field(name.clone(), value.clone())).collect())
        });
        rows.collect()
    };
    let (new, old): (Vec<&Write>, Vec<&Write>) =
        writes.iter().partition(|write| matches!(write.action, Action::Insert(_)));
    let ids = |writes: &[&Write]| writes.iter().map(|write| write.id.clone()).filter(|id| !id.is_empty()).collect();
    let mut all = vec![lock(by_key(ties, table), ids(&old), "FOR UPDATE")];
    for reference in &ties.references {
        all.push(lock(sql::table(&reference.parent), given(&reference.columns, &reference.referenced), shared));
    }
    // Where statements are logged, looking for a value that no row has would lock its gap.
    if !session.logs_statements {
        all.push(lock(by_key(ties, table), ids(&new), shared));
        for key in ties.unique_keys.iter().filter(|key| !key.is_computed) {
            let source = format!("{} FORCE INDEX ({})", sql::table(table), identifier(&key.index));
            all.push(lock(source, given(&key.columns, &key.columns), shared));
        }
    }
    all.into_iter().flatten().collect()
}

/// Locks those of the writes' rows that are free. The writes are to different rows of one table.
pub fn take_free_rows(transaction: &mut Transaction, ties: &Ties, writes: &[&Write]) -> Result<Vec<RowLock>> {
    let ids: Vec<_> = writes.iter().map(|write| &write.id).collect();
    let rows = format!("FROM {} WHERE {}", by_key(ties, &writes[0].table), is_any_row(&ids));
    let mut locks = vec![RowLock::Unknown; ids.len()];
    let count = match transaction.select_free(&format!("SELECT COUNT(*) {rows}")) {
        Err(error) if !error.is_transient() => return Ok(locks),
        effect => effect?.records.first().map(|record| record.number(0)),
    };
    if count == Some(ids.len() as u64) {
        return Ok(vec![RowLock::Taken; ids.len()]);
    }
    let cases: String =
        ids.iter().enumerate().map(|(index, id)| format!(" WHEN {} THEN {index}", is_row(id))).collect();
    let select = format!("SELECT CASE{cases} END {rows}");
    let (existing, free) = (transaction.execute(&select)?, transaction.select_free(&select)?);
    for (found, lock) in [(existing, RowLock::Busy), (free, RowLock::Taken)] {
        for record in found.records {
            if let Some(own) = locks.get_mut(record.number(0) as usize) {
                *own = lock;
            }
        }
    }
    Ok(locks)
}
