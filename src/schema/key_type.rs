//! The types a key column can have, and the one spelling of each value.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Collation, temporal};

#[derive(Clone, Debug, PartialEq)]
pub enum KeyType {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Year,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float,
    Double,
    /// `width` is set for `BINARY(n)`.
    Binary {
        width: Option<usize>,
    },
    Bit {
        bytes: usize,
    },
    Text(TextType, Collation),
    Date,
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Time {
        digits: u8,
    },
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TextType {
    Characters { charset: String },
    Enum { labels: Vec<String> },
    Set { labels: Vec<String> },
}

impl KeyType {
    /// Whether MySQL compares such a column with a number without converting the column.
    pub fn takes_numbers(&self) -> bool {
        self.is_number() || matches!(self, Self::Year | Self::Bit { .. })
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. } | Self::Float | Self::Double)
    }

    /// The value's one spelling, or `None` if `text` is no value of this type. Text keeps its spelling,
    /// since only MySQL knows which spellings a collation takes as equal.
    pub fn canonical<'a>(&self, text: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let utf8 = || str::from_utf8(text).ok();
        let spelled = match *self {
            Self::Integer { bytes, unsigned } => {
                let span = 1i128 << (8 * bytes);
                let least = if unsigned { 0 } else { -span / 2 };
                return integer(utf8()?, |value| (least..least + span).contains(&value));
            }
            Self::Year => return integer(utf8()?, |value| value == 0 || (1901..=2155).contains(&value)),
            Self::Binary { .. } => return Some(text.into()),
            Self::Bit { bytes } => return (text.len() == bytes).then_some(text.into()),
            Self::Text(..) => return utf8().map(|_| text.into()),
            Self::Decimal { precision, scale } => decimal(utf8()?, precision, scale)?,
            // Adding zero turns -0 into 0, which MySQL takes for the same key.
            Self::Float => (utf8()?.parse::<f32>().ok().filter(|value| value.is_finite())? + 0.0).to_string(),
            Self::Double => (utf8()?.parse::<f64>().ok().filter(|value| value.is_finite())? + 0.0).to_string(),
            Self::Date => temporal::date(utf8()?)?,
            Self::DateTime { digits } | Self::Timestamp { digits } => temporal::date_time(utf8()?, digits)?,
            Self::Time { digits } => temporal::time(utf8()?, digits)?,
            Self::Uuid => uuid(utf8()?)?,
            Self::Inet4 => utf8()?.parse::<Ipv4Addr>().ok()?.to_string(),
            Self::Inet6 => utf8()?.parse::<Ipv6Addr>().ok()?.to_string(),
        };
        Some(spelled.into_bytes().into())
    }
}

fn integer(text: &str, fits: impl Fn(i128) -> bool) -> Option<Cow<'_, [u8]>> {
    let value = text.parse().ok().filter(|&value| fits(value))?;
    let is_plain = text.strip_prefix('-').unwrap_or(text).starts_with(|c| matches!(c, '1'..='9'));
    Some(if is_plain { text.as_bytes().into() } else { value.to_string().into_bytes().into() })
}

fn decimal(text: &str, precision: u8, scale: u8) -> Option<String> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, part) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.len() + part.len() == 0 || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (whole, part) = (whole.trim_start_matches('0'), temporal::fraction(part, scale)?);
    let sign = if text.starts_with('-') && digits.contains(|c| matches!(c, '1'..='9')) { "-" } else { "" };
    (whole.len() <= usize::from(precision.saturating_sub(scale))).then(|| format!("{sign}{whole:0>1}{part}"))
}

fn uuid(text: &str) -> Option<String> {
    let hex = text.replace('-', "").to_ascii_lowercase();
    (hex.len() == 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| format!("{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_has_one_spelling_and_other_text_has_none() {
        let int = KeyType::Integer { bytes: 1, unsigned: false };
        let money = KeyType::Decimal { precision: 5, scale: 2 };
        let cases = [
            (&int, "007", Some("7")),
            (&int, "-0", Some("0")),
            (&int, "-128", Some("-128")),
            (&int, "128", None),
            (&int, "1abc", None),
            (&int, "", None),
            (&money, "01.5", Some("1.50")),
            (&money, "-.00", Some("0.00")),
            (&money, "1.505", None),
            (&money, "1000", None),
            (&money, ".", None),
            (&KeyType::Date, "2024-2-29", Some("2024-02-29")),
            (&KeyType::Date, "2023-02-29", None),
            (&KeyType::Date, "24-02-01", None),
            (&KeyType::DateTime { digits: 3 }, "2024-01-02T03:04:05.6", Some("2024-01-02 03:04:05.600")),
            (&KeyType::DateTime { digits: 0 }, "2024-01-02 03:04:05.6", None),
            (&KeyType::Time { digits: 0 }, "-838:59:59", Some("-838:59:59")),
            (&KeyType::Double, "NaN", None),
        ];
        for (kind, text, expected) in cases {
            assert_eq!(kind.canonical(text.as_bytes()).as_deref(), expected.map(str::as_bytes), "{text} as {kind:?}");
        }
    }
}
