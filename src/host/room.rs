//! Whether Redis has the memory for another entry. It never refuses a module's write, so the module holds back by itself.

use std::time::Duration;

use super::{Gil, Server};
use crate::base::Tick;
use crate::base::shares::STORING_SHARE;

/// An evicting Redis is a little over its limit all the time.
const EVICTING_SHARE: f32 = 1.05;
/// Large entries push other keys out no faster than all of `maxmemory` in this time. So those that are read often
/// get into a full Redis, and a burst of them does not empty it.
const TURNOVER: Duration = Duration::from_secs(20 * 60);

/// When the next large entry may push other keys out.
static NEXT_LARGE: Gil<Tick> = Gil::empty();

/// For an entry of ordinary size.
pub fn exists(server: Server, expires: bool) -> bool {
    let used = server.memory_used();
    used < STORING_SHARE || (used < EVICTING_SHARE && is_evictable(server, expires))
}

/// Returns whether an entry of this size may be written now.
pub fn claim(server: Server, expires: bool, bytes: usize) -> bool {
    if !exists(server, expires) {
        return false;
    }
    let shares = server.memory_shares();
    let share = shares.share_of(bytes);
    if bytes <= shares.large_entry_bytes() || server.memory_used() + share < STORING_SHARE {
        return true;
    }
    let now = Tick::now();
    let is_due = NEXT_LARGE.with(|next| *next <= now).unwrap_or(true);
    let may_push_out = is_due && share < 1.0 - STORING_SHARE && is_evictable(server, expires);
    if may_push_out {
        NEXT_LARGE.replace(Some(now.after(TURNOVER.mul_f32(share))));
    }
    may_push_out
}

fn is_evictable(server: Server, expires: bool) -> bool {
    server.evicts_keys_that_expire() && (expires || server.evicts_any_key())
}
