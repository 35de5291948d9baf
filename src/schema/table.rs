//! What is known about a served table.

use std::ops::Range;
use std::sync::Arc;

use super::{Backing, ColumnRule, Key, KeyType, Lineage, Omitted, Policy, TableName, Ties, ValueType, engines, key};
use crate::base::Problem;
use crate::base::error::{Code, Result, shown};

/// The hash field that holds an entry's bookkeeping.
pub const STAMP_FIELD: &str = "@mycache";
/// Well above InnoDB's longest index key, 3,072 bytes.
const LONGEST_ID_PART: usize = 16 * 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableDef {
    pub name: TableName,
    /// The name as clients spell it and keys carry it.
    pub label: String,
    pub stem: Key,
    pub policy: Policy,
    /// The columns that the MySQL account may read, less those that the policy excludes.
    pub columns: Vec<Column>,
    /// One for each of `columns`.
    pub types: Vec<ValueType>,
    pub key: Vec<KeyColumn>,
    /// Whether `SELECT *` gives exactly `columns`, in which case each read notices a new column by itself.
    pub is_star: bool,
    /// A digest of the column metadata that reading the table returns.
    pub shape: u64,
    pub backing: Backing,
    pub lineage: Lineage,
    pub engine: String,
    /// The key's index, if locking it locks the rows themselves.
    pub clustered_index: Option<String>,
    /// False if the binlog's metadata does not say how long some column's values are.
    pub is_decodable: bool,
    /// One for each of `columns`.
    pub rules: Vec<ColumnRule>,
    /// Why writes to a write-behind table cannot be queued.
    pub queue_obstacle: Option<Problem>,
    /// For write-behind: spans of local time around those that the server's time zone skips.
    pub skipped_times: Vec<Range<String>>,
    /// Known only for a table that takes writes.
    pub ties: Arc<Ties>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub json: JsonForm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JsonForm {
    Number,
    Text,
    Embedded,
    Base64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyColumn {
    /// Index into `TableDef::columns`.
    pub column: usize,
    /// Index among all of the table's columns, as the binlog counts them.
    pub ordinal: usize,
    pub kind: KeyType,
    pub sql_type: String,
}

impl TableDef {
    /// The key for an id, whether it came from a client, a result row, the binlog or a hook.
    pub fn key_of<P: AsRef<[u8]>>(&self, id: impl IntoIterator<Item = P>) -> Result<Key> {
        let mut key = Key::from_slice(&self.stem);
        for (index, (column, part)) in self.key.iter().zip(id).enumerate() {
            let part = part.as_ref();
            check_length(part)?;
            let part = column.kind.canonical(part).ok_or_else(|| {
                let name = shown(&self.columns[column.column].name);
                Code::BadId.because(format!(
                    "{} is not a value of key column {name} ({})",
                    shown(part),
                    column.sql_type
                ))
            })?;
            key::push_part(&mut key, index, &part);
        }
        Ok(key)
    }

    /// False for a key that merely starts like this table's.
    pub fn could_have(&self, key: &[u8]) -> bool {
        key::parts(key).count() == self.key.len() && self.key_of(key::parts(key)).is_ok_and(|own| *own == *key)
    }

    /// Whether MySQL may find a row under a spelling other than its own.
    pub fn is_collated(&self) -> bool {
        self.key.iter().any(|column| matches!(column.kind, KeyType::Text(..)))
    }

    /// Finds a column as MySQL does, ignoring letter case.
    pub fn column(&self, name: &[u8]) -> Result<usize> {
        let exact = self.columns.iter().position(|column| column.name.as_bytes() == name);
        let folded = || {
            let name = str::from_utf8(name).ok().filter(|name| name.len() <= 256)?.to_lowercase();
            self.columns.iter().position(|column| column.name.to_lowercase() == name)
        };
        exact.or_else(folded).ok_or_else(|| {
            Code::NoColumn.because(format!("table {} has no readable column {}", shown(&self.label), shown(name)))
        })
    }

    pub fn kind_of(&self, column: usize) -> Option<&KeyType> {
        self.rules[column].kind.as_ref()
    }

    pub fn is_auto_increment(&self, column: usize) -> bool {
        self.rules[column].omitted == Omitted::AutoIncrement
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|column| self.columns[column.column].name.as_str()).collect()
    }

    pub fn is_transactional(&self) -> bool {
        engines::is_transactional(&self.engine)
    }

    /// The tables whose changes can reach its rows: itself, and its cascades' parents.
    pub fn sources(&self) -> impl Iterator<Item = &TableName> {
        [&self.name].into_iter().chain(self.backing.parents())
    }
}

pub(super) fn check_length(part: &[u8]) -> Result<()> {
    if part.len() > LONGEST_ID_PART {
        return Err(Code::BadId.because(format!("an id or parameter may be at most {LONGEST_ID_PART} bytes long")));
    }
    Ok(())
}

#[cfg(test)]
impl TableDef {
    /// A table `app.<name>` with the columns `id` and `v`.
    pub fn sample(name: &str, kind: KeyType) -> Self {
        Self {
            name: TableName::new("app", name),
            label: name.into(),
            stem: key::stem("mycache", name),
            columns: ["id", "v"].map(|name| Column { name: name.into(), json: JsonForm::Text }).into(),
            types: vec![ValueType::VarChar; 2],
            key: vec![KeyColumn { column: 0, ordinal: 0, kind, sql_type: String::new() }],
            is_star: true,
            clustered_index: Some("PRIMARY".into()),
            engine: "InnoDB".into(),
            is_decodable: true,
            ..Self::default()
        }
    }
}
