//! Client-side caching of GETKEY replies that no stored entry stands behind.
//!
//! Redis tells a tracking client when the key changes. For a miss or an absent row the key may not be there to change,
//! so it is signalled from here: at any eviction, and at the latest when its time is up. Meanwhile its fill stays
//! silent, or the client would be dropped from Redis's list before it had its reply.

use std::collections::VecDeque;

use foldhash::HashMap;
use redis_module::raw;

use super::server::context;
use super::string::Str;
use super::{Client, Gil, OK};
use crate::cache::Tick;
use crate::model::Key;

const MOST_KEYS: usize = 50_000;

static TRACKED: Gil<Tracked> = Gil::empty();

#[derive(Default)]
pub struct Tracked {
    /// How often each key is in `due`.
    counts: HashMap<Key, u32>,
    due: VecDeque<(Tick, Key)>,
}

pub(super) fn signal(name: &Str) {
    // SAFETY: the context and the name are valid.
    unsafe { api!(RedisModule_SignalModifiedKey(context(), name.raw())) };
}

impl Tracked {
    pub fn add(client: &Client, key: &[u8], due: Tick) {
        // SAFETY: the struct holds only numbers, and Redis fills in the version that it names.
        let is_tracking = unsafe {
            let mut info = raw::RedisModuleClientInfoV1 { version: 1, ..std::mem::zeroed() };
            api!(RedisModule_GetClientInfoById((&raw mut info).cast(), client.id())) == OK
                && info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_TRACKING) != 0
        };
        if is_tracking {
            let mut all = TRACKED.replace(None).unwrap_or_default();
            *all.counts.entry(key.into()).or_default() += 1;
            all.due.push_back((due, key.into()));
            TRACKED.replace(Some(all));
        }
    }

    pub(super) fn is_empty() -> bool {
        TRACKED.with(|_| ()).is_none()
    }

    pub(super) fn contains(key: &[u8]) -> bool {
        TRACKED.with(|all| all.counts.contains_key(key)) == Some(true)
    }

    /// Signals the keys whose time is up, and the oldest if there are too many.
    pub fn expire(now: Tick) {
        let Some(mut all) = TRACKED.replace(None) else { return };
        let ended = all.due.partition_point(|(due, _)| *due <= now).max(all.due.len().saturating_sub(MOST_KEYS));
        for (_, key) in all.due.drain(..ended) {
            signal(&Str::new(&key));
            let left = all.counts.remove(&key).map_or(0, |count| count - 1);
            all.counts.extend((left > 0).then_some((key, left)));
        }
        TRACKED.replace((!all.due.is_empty()).then_some(all));
    }
}
