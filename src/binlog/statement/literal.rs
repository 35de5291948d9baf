//! What a literal says about a column's value. One that MySQL would round, cut or coerce says nothing.

use super::tokens::{CLOSE, COMMA, DOT, OPEN, Tokens};
use crate::binlog::query_session::QuerySession;
use crate::schema::sql::Token::{self, Symbol, Text, Word};
use crate::schema::{ColumnRule, KeyType, Omitted, TextType};

/// A longer string is neither a key nor likely to be compared.
const LONGEST: usize = 4096;
/// Text is compared with a DECIMAL as a double, which tells this many digits apart.
const DOUBLE_DIGITS: u8 = 15;

/// What is known of one value of a row.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Known {
    #[default]
    Nothing,
    Null,
    Exactly(Vec<u8>),
    /// It is some text that the column's collation takes as equal to this.
    Like(Vec<u8>),
}

pub enum Literal {
    Null,
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
}

impl Literal {
    pub fn read(tokens: Tokens, session: &QuerySession) -> Option<Self> {
        let tokens = match tokens {
            [call, OPEN, Text(_), COMMA, value @ .., CLOSE] if call.is("NAME_CONST") => value,
            _ => tokens,
        };
        let is_short = tokens.iter().map(Token::len).sum::<usize>() <= LONGEST;
        match *tokens {
            _ if !session.has_plain_literals || !is_short => None,
            [word] if word.is("NULL") => Some(Self::Null),
            [word] if word.is_any(&["TRUE", "FALSE"]) => Some(Self::Number(u8::from(word.is("TRUE")).to_string())),
            [quoted @ Text(_)] => {
                let text = String::from_utf8(quoted.string(session.quoting)?.into()).ok()?;
                // utf8mb3, which the connection may have, holds no more than this.
                let arrives_whole = |character| character <= if session.is_utf8 { '\u{ffff}' } else { '\u{7f}' };
                text.chars().all(arrives_whole).then_some(Self::Text(text))
            }
            [word, quoted] if word.is("_binary") => Some(Self::Bytes(quoted.string(session.quoting)?.into())),
            [word, digits @ Text(_)] if word.is("X") => hex::decode(digits.text()?).ok().map(Self::Bytes),
            [Word([b'0', b'x', digits @ ..])] => hex::decode(digits).ok().map(Self::Bytes),
            [Symbol(b'-'), ref magnitude @ ..] => Some(Self::Number(format!("-{}", number(magnitude)?))),
            _ => number(tokens).map(Self::Number),
        }
    }

    /// The value of a column to which this is assigned.
    pub fn assigned_to(&self, rule: &ColumnRule) -> Known {
        let takes_null = rule.is_nullable && !matches!(rule.kind, Some(KeyType::Timestamp { .. }));
        match self {
            _ if rule.omitted == Omitted::Generated => Known::Nothing,
            Self::Null if takes_null && rule.omitted != Omitted::AutoIncrement => Known::Null,
            _ => self.spelling(rule).map_or(Known::Nothing, |value| stored(rule, value)),
        }
    }

    /// The value of a column that `=` finds equal to this.
    pub fn compared_with(&self, rule: &ColumnRule) -> Known {
        let Some(value) = self.spelling(rule) else { return Known::Nothing };
        match (&rule.kind, self) {
            (Some(KeyType::Decimal { precision, .. }), Self::Text(_)) if *precision > DOUBLE_DIGITS => Known::Nothing,
            _ => stored(rule, value).loosened(rule),
        }
    }

    /// Its text, if it is of a sort that the column takes at face value.
    fn spelling(&self, rule: &ColumnRule) -> Option<&[u8]> {
        match (self, rule.kind.as_ref()?) {
            (Self::Number(text), KeyType::Integer { .. } | KeyType::Decimal { .. }) | (Self::Text(text), _) => {
                Some(text.as_bytes())
            }
            (Self::Bytes(bytes), KeyType::Binary { .. }) => Some(bytes),
            _ => None,
        }
    }
}

impl Known {
    /// What is known of a value that the column takes as equal to this one.
    pub fn loosened(self, rule: &ColumnRule) -> Self {
        match (self, &rule.kind) {
            (Self::Exactly(text), Some(KeyType::Text(..))) => Self::Like(text),
            (known, _) => known,
        }
    }
}

/// What the column holds after it is given this text, for the types whose values no setting of the session bears on.
pub fn stored(rule: &ColumnRule, value: &[u8]) -> Known {
    let is_kept = |stored: &[u8]| match &rule.kind {
        Some(KeyType::Integer { .. } | KeyType::Decimal { .. } | KeyType::Binary { .. } | KeyType::Uuid) => true,
        Some(KeyType::Text(TextType::Characters { charset }, _)) => charset != "swe7" && rule.is_shown_as(stored),
        // A number picks a label by its place.
        Some(KeyType::Text(TextType::Enum { .. }, _)) => stored == value && !value.contains(&b'\\'),
        Some(KeyType::Date | KeyType::DateTime { .. }) => {
            !stored.starts_with(b"0") && !stored.windows(3).any(|part| part == b"-00")
        }
        _ => false,
    };
    rule.stored(value).filter(|stored| is_kept(stored)).map_or(Known::Nothing, |stored| Known::Exactly(stored.into()))
}

fn number(tokens: Tokens) -> Option<String> {
    let digits = |word: &[u8]| word.iter().all(u8::is_ascii_digit).then(|| String::from_utf8_lossy(word).into_owned());
    match *tokens {
        [Word(whole)] => digits(whole),
        [Word(whole), DOT, Word(fraction)] => Some(format!("{}.{}", digits(whole)?, digits(fraction)?)),
        _ => None,
    }
}
