//! Client-side caching of GETKEY replies that no stored entry stands behind.
//!
//! Redis lists a tracking client when its command runs, and forgets it at the key's next signal. So while such a call
//! waits, signals are held until its reply has gone, and its fill sends none. The key may also not be there to change
//! later. So afterwards it is signalled at any eviction, and at the latest when its time is up.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use redis_module::raw;

use super::server::context;
use super::string::Str;
use super::{Gil, OK};
use crate::cache::Tick;
use crate::model::Key;

const MOST_KEYS: usize = 50_000;

static TRACKED: Gil<Tracked> = Gil::empty();

#[derive(Default)]
pub struct Tracked {
    keys: HashMap<Key, State>,
    due: VecDeque<(Tick, Key)>,
}

#[derive(Default)]
struct State {
    /// Calls that wait, and replies that are in `due`.
    waiting: u32,
    answered: u32,
    has_held_signal: bool,
}

/// Stands for a call until its reply has been sent.
pub(super) struct Hold {
    key: Key,
    life: Duration,
}

/// Tells WATCH and tracking clients that the key has changed.
pub(super) fn signal(name: &Str) {
    let hold = |all: &mut Tracked| {
        all.keys.get_mut(name.bytes()).filter(|own| own.waiting > 0).map(|own| own.has_held_signal = true)
    };
    if TRACKED.with(hold).flatten().is_none() {
        // SAFETY: the context and the name are valid.
        unsafe { api!(RedisModule_SignalModifiedKey(context(), name.raw())) };
    }
}

impl Hold {
    /// `None` if the client does not track.
    pub fn new(client: u64, key: &[u8], life: Duration) -> Option<Self> {
        // SAFETY: the struct holds only numbers, and Redis fills in the version that it names.
        let is_tracking = unsafe {
            let mut info = raw::RedisModuleClientInfoV1 { version: 1, ..std::mem::zeroed() };
            api!(RedisModule_GetClientInfoById((&raw mut info).cast(), client)) == OK
                && info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_TRACKING) != 0
        };
        is_tracking.then(|| {
            let mut all = TRACKED.replace(None).unwrap_or_default();
            all.keys.entry(key.into()).or_default().waiting += 1;
            TRACKED.replace(Some(all));
            Self { key: key.into(), life }
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let was_changed = TRACKED.with(|all| {
            all.due.push_back((Tick::now().after(self.life), self.key.clone()));
            let state = all.keys.entry(self.key.clone()).or_default();
            (state.waiting, state.answered) = (state.waiting.saturating_sub(1), state.answered + 1);
            state.waiting == 0 && std::mem::take(&mut state.has_held_signal)
        });
        if was_changed == Some(true) {
            signal(&Str::new(&self.key));
        }
    }
}

impl Tracked {
    pub(super) fn is_empty() -> bool {
        TRACKED.with(|_| ()).is_none()
    }

    pub(super) fn contains(key: &[u8]) -> bool {
        TRACKED.with(|all| all.keys.contains_key(key)) == Some(true)
    }

    /// Signals the keys whose time is up, and the oldest if there are too many.
    pub fn expire(now: Tick) {
        let ended = TRACKED.with(|all| {
            let count = all.due.partition_point(|(due, _)| *due <= now).max(all.due.len().saturating_sub(MOST_KEYS));
            let ended: Vec<Key> = all.due.drain(..count).map(|(_, key)| key).collect();
            for key in &ended {
                let left = all.keys.remove(key).map(|state| State { answered: state.answered - 1, ..state });
                all.keys
                    .extend(left.filter(|state| state.waiting + state.answered > 0).map(|state| (key.clone(), state)));
            }
            ended
        });
        ended.iter().flatten().for_each(|key| signal(&Str::new(key)));
        if TRACKED.with(|all| all.keys.is_empty()) == Some(true) {
            TRACKED.replace(None);
        }
    }
}
