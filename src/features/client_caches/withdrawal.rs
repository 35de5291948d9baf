//! Withdraws the copies in client-side caches while no feed vouches for them.
//!
//! Redis does not say which keys its clients hold, and asking on each hit would slow it. So once the feed's proof is
//! about to pass the bound, the keyspace is scanned over and over, and entries are signalled as they pass it. The
//! entries themselves stay, to be served again when the feed has caught up.

use std::time::Duration;

use crate::base::Tick;
use crate::cache::Coverage;
use crate::ports::Cursor;
use crate::schema::{Key, key};
use crate::services::{BUSY_TICK, Context, Feature, Role, TURN, tables};

#[derive(Default)]
pub struct Withdrawal {
    /// The newest proof so far. `SYNC` on a replica discards its proof, which makes no copy older.
    binlog_current: Tick,
    /// The scan that is under way, and when it began.
    pass: Option<(Cursor, Tick)>,
    /// When the last whole scan began, if the proof has been too old ever since.
    last_pass: Option<Tick>,
    next_turn: Tick,
    /// The oldest proof of any table when they were last gone through, and when that was.
    oldest: (Option<Tick>, Tick),
}

impl Withdrawal {
    /// Returns whether keys are left. `rest` is the time between the starts of two scans.
    fn scan(&self, cx: &mut Context, cursor: &mut Cursor, rest: Duration) -> bool {
        let (now, prefix, mut found, mut has_more) = (cx.now(), cx.prefix(), Vec::<Key>::new(), true);
        while has_more && cx.clock.since(now) < TURN {
            has_more = cx.redis.scan(cursor, &mut |key| found.extend(key::stem_of(prefix, key).map(|_| key.into())));
            for key in found.drain(..) {
                let Some(stamp) = cx.redis.stamp(&key) else { continue };
                let proven = tables::owner_of(cx, &key).map_or(Tick::default(), |id| cx.cache.proven_until(id, stamp));
                let served_until = proven.after(cx.rules().max_stale);
                // It stops being served before the next scan, and may have been copied since the last.
                if served_until < now.after(rest) && self.last_pass.is_none_or(|last| served_until > last) {
                    cx.redis.withdraw(&key);
                }
            }
        }
        has_more
    }

    fn oldest_proof(&self, cx: &Context) -> Option<Tick> {
        if cx.role == Role::Replica {
            return Some(self.binlog_current).filter(|proof| *proof > Tick::default());
        }
        let proofs = cx.cache.tables().filter_map(|(_, table)| match table.coverage() {
            Coverage::Binlog => Some(self.binlog_current.max(table.last_dropped())),
            Coverage::Hooks => Some(table.hooks_current().max(table.last_dropped())),
            Coverage::None(_) => Some(table.last_dropped()).filter(|_| !table.is_bypassed()),
            Coverage::Manual => None,
        });
        proofs.min()
    }
}

impl Feature for Withdrawal {
    fn tick(&mut self, cx: &mut Context) {
        let (now, bound) = (cx.now(), cx.rules().max_stale);
        self.binlog_current = self.binlog_current.max(cx.cache.binlog_current());
        // Proofs only get newer, so the tables need not be gone through at each tick.
        let is_recent = |proof: Option<Tick>| proof.is_none_or(|proof| now.since(proof) < bound.mul_f32(0.9));
        if now.since(self.oldest.1) > bound / 4 || (!is_recent(self.oldest.0) && now >= self.next_turn) {
            self.oldest = (self.oldest_proof(cx), now);
        }
        if is_recent(self.oldest.0) {
            (self.pass, self.last_pass) = (None, None);
            return;
        }
        if now < self.next_turn {
            return;
        }
        let rest = bound / 4;
        if self.pass.is_none() && !cx.redis.has_tracking_clients() {
            self.next_turn = now.after(rest);
            return;
        }
        let (mut cursor, began) = self.pass.take().unwrap_or_else(|| (Cursor::default(), now));
        if self.scan(cx, &mut cursor, rest) {
            (self.pass, self.next_turn) = (Some((cursor, began)), now.after(BUSY_TICK - TURN));
        } else {
            (self.last_pass, self.next_turn) = (Some(began), began.after(rest));
        }
    }

    fn is_busy(&self) -> bool {
        self.pass.is_some()
    }
}
