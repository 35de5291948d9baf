//! Fingerprints of keys, and the classes of spellings that a collation might take as equal.

use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::schema::{Definition, Key, KeyType, Name, TableDef, key};

/// Random, so that no client can choose keys that collide.
#[cfg(not(test))]
static SEED: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| fastrand::u64(..));
/// Fixed, so that a simulation replays exactly.
#[cfg(test)]
const SEED: &u64 = &0;

/// The class that all exotic ids of a table share: those with text that the module cannot fold as MySQL would.
pub const EXOTIC: u64 = 0;

/// For uses where a collision costs only an extra miss.
pub fn fingerprint(key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, *SEED)
}

/// Ignores letter case in a table's name, as the server may.
pub fn name_fingerprint(name: &Name) -> u64 {
    match name {
        Name::Table(name) => fingerprint(name.to_string().to_lowercase().as_bytes()),
        Name::Query(name) => fingerprint(name.as_bytes()),
        Name::Find(find) => fingerprint(format!("{}:{}", find.table, find.columns.join(",")).as_bytes()),
        Name::Shape(shape) => fingerprint(shape.id().as_bytes()),
    }
}

/// Wide enough to stand for the key itself.
pub fn identity(key: &[u8]) -> u128 {
    xxh3_128_with_seed(key, *SEED)
}

/// The key with every text part folded, or `None` if a part is exotic.
pub fn folded(def: &TableDef, key: &[u8]) -> Option<Key> {
    let mut folded = Key::from_slice(&def.stem);
    for (index, (column, part)) in def.key.iter().zip(key::parts(key)).enumerate() {
        match column.kind {
            KeyType::Text(_, collation) => key::push_part(&mut folded, index, &collation.fold(&part)?),
            _ => key::push_part(&mut folded, index, &part),
        }
    }
    Some(folded)
}

/// The same for all spellings of a key that fold alike.
pub fn class(def: &TableDef, key: &[u8]) -> u64 {
    folded(def, key).map_or(EXOTIC, |folded| !fingerprint(&folded))
}

pub fn is_exotic(def: &Definition, key: &[u8]) -> bool {
    def.as_table().is_some_and(|table| table.is_collated() && folded(table, key).is_none())
}

/// Whether `test` holds for the key's fingerprint or, in a collated table, for its class.
pub fn any_fingerprint(def: &Definition, key: &[u8], test: impl Fn(u64) -> bool) -> bool {
    test(fingerprint(key)) || def.as_table().is_some_and(|table| table.is_collated() && test(class(table, key)))
}
