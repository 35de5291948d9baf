//! A small hash in the form that `RESTORE` takes, as Redis 7.0 defines it; later servers read that too.
//!
//! Redis adopts it whole, where setting fields one by one searches and reallocates for each.

use crc::{CRC_64_REDIS, Crc, Table};

/// The longest string that the two string encodings used here can hold.
pub const LONGEST_STRING: usize = 4095;
const HASH_AS_LISTPACK: u8 = 16;
const LENGTH_IN_32_BITS: u8 = 0x80;
const RDB_VERSION: u16 = 10;
/// Where the listpack starts: after the type and its length.
const START: usize = 6;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

/// `items` are fields and values in turn.
pub fn hash<'a>(items: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut dump = Vec::with_capacity(512);
    dump.extend([HASH_AS_LISTPACK, LENGTH_IN_32_BITS]);
    // The lengths and the count are filled in below.
    dump.resize(START + 6, 0);
    let count = items.map(|item| push_item(&mut dump, item)).count() as u16;
    dump.push(0xff);
    let length = (dump.len() - START) as u32;
    dump[2..START].copy_from_slice(&length.to_be_bytes());
    dump[START..START + 4].copy_from_slice(&length.to_le_bytes());
    dump[START + 4..START + 6].copy_from_slice(&count.to_le_bytes());
    dump.extend(RDB_VERSION.to_le_bytes());
    dump.extend(CHECKSUM.checksum(&dump).to_le_bytes());
    dump
}

/// An encoding, the content, and then their length for reading backwards.
fn push_item(dump: &mut Vec<u8>, item: &[u8]) {
    let start = dump.len();
    match (as_integer(item), item.len()) {
        (Some(small @ 0..128), _) => dump.push(small as u8),
        (Some(number), _) => {
            let widths = [(0xf1, 2), (0xf2, 3), (0xf3, 4)];
            let fits = |(_, bytes): &(u8, usize)| matches!(number >> (8 * bytes - 1), 0 | -1);
            let (encoding, bytes) = widths.into_iter().find(fits).unwrap_or((0xf4, 8));
            dump.push(encoding);
            dump.extend_from_slice(&number.to_le_bytes()[..bytes]);
        }
        (None, length) => {
            if length < 64 {
                dump.push(0x80 | length as u8)
            } else {
                dump.extend((0xe000 | length as u16).to_be_bytes())
            }
            dump.extend_from_slice(item);
        }
    }
    match dump.len() - start {
        length @ ..128 => dump.push(length as u8),
        length => dump.extend([(length >> 7) as u8, length as u8 | 0x80]),
    }
}

/// Only text that Redis would print back the same.
fn as_integer(item: &[u8]) -> Option<i64> {
    let is_plain = item.len() <= 20 && matches!(item, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    is_plain.then(|| str::from_utf8(item).ok()?.parse().ok())?
}
