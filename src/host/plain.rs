//! The module's own small hashes, which are no entries. Writing needs `Server::takes_writes`.

use redis_module::raw::{self, RedisModuleString};

use super::Keyspace;
use super::keyspace::{END, announce, unlink};
use super::open_key::Open;
use super::server::context;
use super::string::Str;

/// Who hears of a write.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    All,
    /// Not the append-only file.
    Replicas,
}

impl Keyspace {
    pub fn field(&self, key: &[u8], field: &[u8]) -> Option<Vec<u8>> {
        Some(Open::for_writing(&Str::new(key))?.field(field)?.bytes().to_vec())
    }

    /// `pairs` are fields and values in turn. A key of another type is replaced.
    pub fn set_hash(&self, key: &[u8], pairs: &[&[u8]], audience: Audience) {
        let (name, pairs): (_, Vec<Str>) = (Str::new(key), pairs.iter().map(|item| Str::new(item)).collect());
        let Some(hash) = Open::for_writing(&name) else { return };
        if !hash.is(raw::REDISMODULE_KEYTYPE_HASH) {
            unlink(&hash, &name);
        }
        let pairs: Vec<_> = pairs.iter().map(Str::raw).collect();
        // SAFETY: the key is open for writing, and is a hash or empty. The strings are still owned here.
        unsafe { set_pairs(&hash, &name, &pairs, audience) };
        drop(hash);
        announce(&name, raw::REDISMODULE_NOTIFY_HASH, c"hset");
    }

    /// Returns whether the key existed.
    pub fn delete(&self, key: &[u8]) -> bool {
        let name = Str::new(key);
        let existed = Open::for_writing(&name).is_some_and(|key| unlink(&key, &name));
        if existed {
            announce(&name, raw::REDISMODULE_NOTIFY_GENERIC, c"del");
        }
        existed
    }
}

/// Sets fields and values, given in turn, and replicates that as one `HSET`.
///
/// # Safety
/// `hash` is open for writing, and is a hash or empty. `pairs` are valid strings.
pub(super) unsafe fn set_pairs(hash: &Open, name: &Str, pairs: &[*mut RedisModuleString], audience: Audience) {
    let format = if audience == Audience::All { c"sv" } else { c"Asv" };
    // SAFETY: guaranteed by the caller. The format matches the arguments.
    unsafe {
        for pair in pairs.chunks_exact(2) {
            api!(RedisModule_HashSet(hash.0, 0, pair[0], pair[1], END));
        }
        api!(RedisModule_Replicate(
            context(),
            c"HSET".as_ptr(),
            format.as_ptr(),
            name.raw(),
            pairs.as_ptr(),
            pairs.len()
        ));
    }
}
