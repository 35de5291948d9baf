//! A write to one row. It names its table and columns in full, so that a queued one outlives any definition.
//!
//! Its JSON is what the queue stores, and every later release has to read that.

use std::str::FromStr;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Serialize};

use super::{KeyType, TableDef, TableName, key};
use crate::schema::sql;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    #[serde(flatten)]
    pub table: TableName,
    /// Empty for an insert that leaves some of its key to MySQL.
    pub id: Vec<Field>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// The new row's fields, those of the key included.
    Insert(Vec<Field>),
    Update(Vec<Change>, IfMissing),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IfMissing {
    Skip,
    Insert,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field(pub String, pub Value);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Set(Field),
    /// Adds to a column. NULL counts as 0.
    Add(Field),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Value {
    Null,
    /// A number as SQL writes it. It has an exponent only if it is a FLOAT or DOUBLE.
    Number(String),
    Text(String),
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

impl Value {
    /// A client's bytes for MySQL to judge, given the column's type.
    pub fn unchecked(kind: Option<&KeyType>, bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !matches!(kind, Some(KeyType::Binary { .. } | KeyType::Bit { .. })) => Self::Text(text.into()),
            _ => Self::Bytes(bytes.into()),
        }
    }

    /// `bytes` must be in the spelling that `KeyType::canonical` gives.
    pub fn canonical(kind: &KeyType, bytes: &[u8]) -> Self {
        if kind.is_number() || *kind == KeyType::Year {
            return Self::Number(sql::literal(kind, bytes));
        }
        Self::unchecked(Some(kind), bytes)
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Null => None,
            Self::Number(text) | Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
        }
    }

    /// Exact, unless one of the two is approximate. `None` if one is no number.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        let (a, b) = match (self, other) {
            (Self::Null, Self::Number(_)) => return Some(other.clone()),
            (Self::Number(a), Self::Number(b)) => (a, b),
            _ => return None,
        };
        Some(Self::Number(if let (Ok(a), Ok(b)) = (a.parse::<i64>(), b.parse::<i64>()) {
            (i128::from(a) + i128::from(b)).to_string()
        } else if a.contains(['e', 'E']) || b.contains(['e', 'E']) {
            format!("{:e}", Some(a.parse::<f64>().ok()? + b.parse::<f64>().ok()?).filter(|sum| sum.is_finite())?)
        } else {
            (BigDecimal::from_str(a).ok()? + BigDecimal::from_str(b).ok()?).to_plain_string()
        }))
    }
}

impl Change {
    pub fn field(&self) -> &Field {
        let (Self::Set(field) | Self::Add(field)) = self;
        field
    }
}

impl Write {
    pub fn new(def: &TableDef, key: Option<&[u8]>, action: Action) -> Self {
        let id = def.key.iter().zip(key.into_iter().flat_map(key::parts)).map(|(column, part)| {
            let value = match column.kind {
                // MySQL matches a BIT column only against a number, and not against bytes.
                KeyType::Bit { .. } => Value::Number(sql::literal(&column.kind, &part)),
                _ => Value::canonical(&column.kind, &part),
            };
            Field(def.columns[column.column].name.clone(), value)
        });
        Self { table: def.name.clone(), id: id.collect(), action }
    }

    /// The columns of the row that it would create.
    pub fn new_row(&self) -> Option<Vec<&Field>> {
        match &self.action {
            Action::Insert(fields) => Some(fields.iter().collect()),
            Action::Update(changes, IfMissing::Insert) => {
                Some(self.id.iter().chain(changes.iter().map(Change::field)).collect())
            }
            _ => None,
        }
    }

    pub fn may_create(&self) -> bool {
        matches!(self.action, Action::Insert(_) | Action::Update(_, IfMissing::Insert))
    }

    /// Sorts writes by their ids: as MySQL does for integers and bytes, and nearly so for the rest.
    pub fn key_order(&self) -> Vec<(Option<i128>, Option<&[u8]>)> {
        let integer = |value: &Value| if let Value::Number(text) = value { text.parse().ok() } else { None };
        self.id.iter().map(|Field(_, value)| (integer(value), value.bytes())).collect()
    }

    /// The column that it increments.
    pub fn counter(&self) -> Option<&str> {
        let Action::Update(changes, _) = &self.action else { return None };
        if let [Change::Add(Field(column, _))] = &changes[..] { Some(column) } else { None }
    }
}
