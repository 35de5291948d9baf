//! Names and values as SQL. Text travels in hexadecimal, which no `sql_mode` or character set can misread.

use crate::model::{KeyType, TableName};

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.database), identifier(&name.table))
}

pub fn text(value: impl AsRef<[u8]>) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(value))
}

pub fn bytes(value: &[u8]) -> String {
    format!("_binary x'{}'", hex::encode(value))
}

/// A value of no known type.
pub fn text_or_bytes(value: &[u8]) -> String {
    if str::from_utf8(value).is_ok() { text(value) } else { bytes(value) }
}

pub fn literal(kind: &KeyType, value: &[u8]) -> String {
    let mut sql = String::new();
    push_literal(&mut sql, kind, value);
    sql
}

/// Appends a key value, which must be in the spelling that `KeyType::canonical` gives.
pub fn push_literal(sql: &mut String, kind: &KeyType, value: &[u8]) {
    let checked = String::from_utf8_lossy(value);
    match kind {
        KeyType::Integer { .. } | KeyType::Year | KeyType::Decimal { .. } => sql.push_str(&checked),
        // MySQL compares in double precision, where a FLOAT's 1.1 is not 1.1.
        KeyType::Float => *sql += &format!("{:e}", f64::from(checked.parse::<f32>().unwrap_or_default())),
        KeyType::Double => *sql += &format!("{:e}", checked.parse::<f64>().unwrap_or_default()),
        KeyType::Bit { .. } => *sql += &value.iter().fold(0u64, |sum, &byte| sum << 8 | u64::from(byte)).to_string(),
        KeyType::Binary { .. } => *sql += &bytes(value),
        KeyType::Text(..) => *sql += &text(value),
        KeyType::Date
        | KeyType::DateTime { .. }
        | KeyType::Timestamp { .. }
        | KeyType::Time { .. }
        | KeyType::Uuid
        | KeyType::Inet4
        | KeyType::Inet6 => *sql += &format!("'{checked}'"),
    }
}
