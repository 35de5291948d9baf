//! The values that a client's statement gives to the places of its shape, and how a result's key holds them.
//!
//! After the braces, the key has a part for each value: a letter for its kind, and its text. The letter is a capital if
//! the value goes on with the `IN` list of the one before.

use std::borrow::Cow;

use super::{Key, key, sql};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GivenKind {
    /// Digits, which may have a sign and a fraction.
    Number,
    /// The content of a string.
    Text,
    /// A whole literal, as `x'ab'` or `0xab`.
    Hex,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Given<'a> {
    pub kind: GivenKind,
    pub text: Cow<'a, [u8]>,
}

impl GivenKind {
    const ALL: [Self; 3] = [Self::Number, Self::Text, Self::Hex];

    fn letter(self) -> u8 {
        match self {
            Self::Number => b'n',
            Self::Text => b's',
            Self::Hex => b'x',
        }
    }
}

impl Given<'_> {
    pub fn push_to(&self, key: &mut Key, extends_list: bool) {
        let letter = self.kind.letter();
        key::push_part(key, 1, &[if extends_list { letter.to_ascii_uppercase() } else { letter }]);
        key::extend_part(key, &self.text);
    }

    /// The values of each place.
    pub fn all_in(key: &[u8]) -> Vec<Vec<Given<'static>>> {
        let mut places: Vec<Vec<Given>> = Vec::new();
        for part in key::parts(key).skip(1) {
            let Some((&letter, text)) = part.split_first() else { continue };
            let kind = GivenKind::ALL.into_iter().find(|kind| kind.letter() == letter.to_ascii_lowercase());
            let given = Given { kind: kind.unwrap_or(GivenKind::Text), text: text.to_vec().into() };
            match places.last_mut() {
                Some(list) if letter.is_ascii_uppercase() => list.push(given),
                _ => places.push(vec![given]),
            }
        }
        places
    }

    /// The bytes that a hexadecimal literal stands for.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let ([b'0', b'x', digits @ ..] | [b'x' | b'X', b'\'', digits @ .., b'\'']) = &*self.text else { return None };
        hex::decode(digits).ok().filter(|_| self.kind == GivenKind::Hex)
    }

    pub fn is_number(text: &[u8]) -> bool {
        let mut parts = text.strip_prefix(b"-").unwrap_or(text).splitn(2, |&byte| byte == b'.');
        parts.all(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
    }

    /// The value as SQL that every `sql_mode` reads alike. One that is not spelled like its kind stays text.
    pub fn literal(&self) -> String {
        match (self.kind, str::from_utf8(&self.text)) {
            (GivenKind::Number, Ok(number)) if Self::is_number(&self.text) => number.into(),
            (GivenKind::Hex, Ok(literal)) if self.bytes().is_some() => literal.into(),
            // As it was typed, because MySQL names a column after its expression.
            (_, Ok(text)) if !text.contains(['\\', '\0']) => format!("'{}'", text.replace('\'', "''")),
            _ => sql::text_or_bytes(&self.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(kind: GivenKind, text: &str) -> Given<'_> {
        Given { kind, text: text.as_bytes().into() }
    }

    #[test]
    fn a_key_gives_back_its_values_and_lists() {
        let places = vec![
            vec![given(GivenKind::Text, "")],
            vec![given(GivenKind::Number, "-1.5"), given(GivenKind::Text, "N:{%}"), given(GivenKind::Hex, "0xab")],
        ];
        let mut key = Key::from_slice(b"mycache:@sql:1:{0}");
        for list in &places {
            list.iter().enumerate().for_each(|(index, given)| given.push_to(&mut key, index > 0));
        }
        assert_eq!(Given::all_in(&key), places);
    }

    #[test]
    fn no_value_becomes_sql() {
        assert_eq!(given(GivenKind::Number, "1 OR 1").literal(), "'1 OR 1'");
        assert_eq!(given(GivenKind::Hex, "x'' OR ''").literal(), "'x'''' OR '''''");
        assert_eq!(given(GivenKind::Text, "\\").literal(), "_utf8mb4 x'5c'");
    }
}
