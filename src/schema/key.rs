//! The text of a row's Redis key: `<prefix>:<table>:{<first>}:<second>...`.
//!
//! Escaping is reversible, so a key is the only identity a row needs: its id can be read back from it.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

pub type Key = SmallVec<[u8; 56]>;

/// What every key of a table starts with.
pub fn stem(prefix: &str, label: &str) -> Key {
    let mut stem = Key::from_slice(prefix.as_bytes());
    push_outside_braces(&mut stem, label.as_bytes());
    stem.push(b':');
    stem
}

/// What every key of a query's results starts with. No row's key does, since its braces follow the second part.
pub fn query_stem(prefix: &str, name: &[u8]) -> Key {
    marked_stem(prefix, "query", [name])
}

/// The same for the results of a shape.
pub fn shape_stem(prefix: &str, id: &str) -> Key {
    marked_stem(prefix, "sql", [id.as_bytes()])
}

/// The same for the results of a FIND.
pub fn find_stem<'a>(prefix: &str, label: &'a str, columns: impl Iterator<Item = &'a str>) -> Key {
    marked_stem(prefix, "find", [label].into_iter().chain(columns).map(str::as_bytes))
}

fn marked_stem<'a>(prefix: &str, mark: &str, names: impl IntoIterator<Item = &'a [u8]>) -> Key {
    let mut stem = Key::from_slice(prefix.as_bytes());
    stem.extend_from_slice(b":@");
    stem.extend_from_slice(mark.as_bytes());
    names.into_iter().for_each(|name| push_outside_braces(&mut stem, name));
    stem.push(b':');
    stem
}

/// The start that this key shares with all keys of its table or query. `None` if it is not shaped like an entry's key
/// under `prefix`.
pub fn stem_of<'a>(prefix: &str, key: &'a [u8]) -> Option<&'a [u8]> {
    key.strip_prefix(prefix.as_bytes()).filter(|rest| rest.starts_with(b":"))?;
    Some(&key[..key.iter().position(|&byte| byte == b'{')?])
}

/// Appends the id's part number `index` to a key that holds its stem and the parts before.
pub fn push_part(key: &mut Key, index: usize, part: &[u8]) {
    if index == 0 {
        key.push(b'{');
        push_escaped(key, part, is_reserved);
        key.push(b'}');
    } else {
        push_outside_braces(key, part);
    }
}

/// The parts of the id in a key.
pub fn parts(key: &[u8]) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let mut pieces = key.splitn(3, |byte| matches!(byte, b'{' | b'}')).skip(1);
    let first = pieces.next();
    let others = pieces.next().unwrap_or_default().split(|&byte| byte == b':').skip(1);
    first.into_iter().chain(others).map(|part| percent_decode(part).into())
}

/// The table label in a key, if the key has the shape of a row's under `prefix`.
pub fn label<'a>(prefix: &str, key: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let rest = key.strip_prefix(prefix.as_bytes())?.strip_prefix(b":")?;
    let end = rest.iter().position(|&byte| byte == b':')?;
    rest[end..].starts_with(b":{").then(|| percent_decode(&rest[..end]).into())
}

fn is_reserved(byte: u8) -> bool {
    matches!(byte, b'%' | b'{' | b'}') || byte.is_ascii_control()
}

fn push_outside_braces(key: &mut Key, text: &[u8]) {
    key.push(b':');
    extend_part(key, text);
}

/// Lengthens the key's last part, which must be outside the braces.
pub fn extend_part(key: &mut Key, text: &[u8]) {
    push_escaped(key, text, |byte| byte == b':' || is_reserved(byte));
}

fn push_escaped(key: &mut Key, text: &[u8], reserved: impl Fn(u8) -> bool) {
    for &byte in text {
        if reserved(byte) {
            key.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        } else {
            key.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn key(table: &str, id: &[Vec<u8>]) -> Key {
        let mut key = stem("mycache", table);
        id.iter().enumerate().for_each(|(index, part)| push_part(&mut key, index, part));
        key
    }

    #[test]
    fn reserved_bytes_are_percent_encoded() {
        let key = key("a:b", &[b"x:{%}\n".to_vec(), "y:é".into()]);
        assert_eq!(&key[..], "mycache:a%3Ab:{x:%7B%25%7D%0A}:y%3Aé".as_bytes());
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_key_gives_back_its_table_and_id_so_no_two_rows_share_one(
            table in "[a{}:%.\\x00é]{1,6}",
            id in vec(vec(prop_oneof![any::<u8>(), proptest::sample::select(&b"{}:%37AB"[..])], 0..8), 1..4),
        ) {
            let key = key(&table, &id);
            prop_assert_eq!(label("mycache", &key).unwrap(), table.as_bytes());
            prop_assert_eq!(parts(&key).map(Cow::into_owned).collect::<Vec<_>>(), id);
            prop_assert_eq!(key.iter().filter(|byte| b"{}".contains(byte)).count(), 2);
            prop_assert!(!key.iter().any(u8::is_ascii_control));
        }
    }
}
