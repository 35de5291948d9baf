//! What a table's schema says about the values that can be written to it.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{KeyType, TextType};

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnRule {
    pub kind: Option<KeyType>,
    pub sql_type: String,
    pub is_json: bool,
    pub is_nullable: bool,
    /// In characters for text, and otherwise in bytes.
    pub longest: usize,
    pub omitted: Omitted,
}

/// What a column holds after an insert that leaves it out.
#[derive(Clone, Debug, PartialEq)]
pub enum Omitted {
    /// Nothing: the insert fails.
    Refused,
    Null,
    Constant(Vec<u8>),
    /// Only MySQL can say.
    Expression,
    AutoIncrement,
    /// It can never be written.
    Generated,
}

impl ColumnRule {
    /// The value as the column would hold it. `None` if it would be refused, cut or rounded.
    pub fn stored<'a>(&self, value: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if self.is_json {
            return serde_json::from_slice::<&RawValue>(value).ok().map(|_| value.into());
        }
        let Some(kind) = &self.kind else { return Some(value.into()) };
        let value = kind.canonical(value)?;
        let label = |labels: &[String], text: &str| {
            let folded = || labels.iter().find(|label| label.to_lowercase() == text.to_lowercase());
            labels.iter().find(|label| *label == text).or_else(folded).cloned()
        };
        match kind {
            KeyType::Binary { .. } if value.len() > self.longest => None,
            KeyType::Binary { width: Some(width) } => Some([&*value, &vec![0; width - value.len()]].concat().into()),
            KeyType::Text(TextType::Enum { labels }, _) => {
                Some(label(labels, str::from_utf8(&value).ok()?)?.into_bytes().into())
            }
            KeyType::Text(TextType::Set { labels }, _) => {
                let members = str::from_utf8(&value).ok()?.split(',').filter(|member| !member.is_empty());
                let members = members.map(|member| label(labels, member)).collect::<Option<Vec<_>>>()?;
                let ordered: Vec<&str> =
                    labels.iter().filter(|own| members.contains(own)).map(String::as_str).collect();
                Some(ordered.join(",").into_bytes().into())
            }
            KeyType::Text(TextType::Characters { charset }, _) => {
                self.stored_text(charset, str::from_utf8(&value).ok()?)
            }
            KeyType::Decimal { .. } | KeyType::Float | KeyType::Double if self.sql_type.contains("unsigned") => {
                (!value.starts_with(b"-")).then_some(value)
            }
            _ => Some(value),
        }
    }

    fn stored_text(&self, charset: &str, text: &str) -> Option<Cow<'static, [u8]>> {
        let text = if self.sql_type.starts_with("char") { text.trim_end_matches(' ') } else { text };
        let greatest = match charset {
            "ascii" => '\x7f',
            // The trade mark sign is the last that it has.
            "latin1" => '\u{2122}',
            "utf8" | "utf8mb3" | "ucs2" => '\u{ffff}',
            _ => char::MAX,
        };
        // The limit of a TEXT column is in bytes.
        let counts_bytes = self.sql_type.contains("text") && charset.starts_with("utf8");
        let length = if counts_bytes { text.len() } else { text.chars().count() };
        (length <= self.longest && text.chars().all(|character| character <= greatest))
            .then(|| text.as_bytes().to_vec().into())
    }
}
