//! Ready-encoded replies for the hottest rows. Sending one costs less than `HGETALL`.
//!
//! A memo stands for the hash as it was, so every keyspace event on its key drops it, and it ends with the key's
//! expiry. Its stamp is checked like the hash's own. The key itself is opened only now and then, so that eviction
//! still sees it being used.

use std::rc::Rc;
use std::time::Duration;

use crate::base::{HashMap, Tick};
use crate::cache::{Stamp, identity};
use crate::ports::{Form, Reply};

use super::{Gil, output};

const LARGEST_ROW: usize = 16 << 10;
const OVERHEAD: usize = 128;
const FILTER_SLOTS: usize = 1 << 16;
/// The key is opened at one hit in this many, and at the first after this long. LRU counts whole seconds.
const HITS_PER_OPENING: u8 = 16;
const OPENING_PACE: Duration = Duration::from_millis(500);
/// A memo that has not been used for this long is dropped.
const IDLE_LIFE: Duration = Duration::from_secs(5);

static MEMOS: Gil<Memos> = Gil::empty();

struct Memo {
    resp: Rc<[u8]>,
    stamp: Stamp,
    expiry: Tick,
    opened: Tick,
    hits: u8,
}

pub(super) struct Recalled {
    pub stamp: Stamp,
    pub reply: Reply,
    pub must_open: bool,
}

pub struct Memos {
    memos: HashMap<(u128, Form), Memo>,
    bytes: usize,
    most_bytes: usize,
    /// Keys that were hit lately, with how often. Only repeated hits earn a memo, so a scan does not churn them.
    recent: Vec<(u8, u8)>,
    aged: Tick,
}

impl Memos {
    pub fn reset() {
        MEMOS.replace(Some(Self {
            memos: HashMap::default(),
            bytes: 0,
            most_bytes: 0,
            recent: vec![(0, 0); FILTER_SLOTS],
            aged: Tick::now(),
        }));
    }

    pub(super) fn get(key: &[u8], form: Form, now: Tick) -> Option<Recalled> {
        MEMOS.with(|all| {
            let memo = all.memos.get_mut(&(identity(key), form)).filter(|memo| now < memo.expiry)?;
            memo.hits += 1;
            let must_open = memo.hits == HITS_PER_OPENING || now.since(memo.opened) > OPENING_PACE;
            if must_open {
                (memo.hits, memo.opened) = (0, now);
            }
            Some(Recalled { stamp: memo.stamp, reply: Reply::Encoded(memo.resp.clone()), must_open })
        })?
    }

    /// Reports a hit that had no memo, with the reply that it got. `time_to_live` is asked for the key's milliseconds.
    pub fn offer(
        key: &[u8],
        form: Form,
        stamp: Stamp,
        row_bytes: usize,
        reply: &Reply,
        time_to_live: impl FnOnce() -> Option<i64>,
    ) {
        let name = identity(key);
        if row_bytes > LARGEST_ROW
            || matches!(reply, Reply::Error(_))
            || MEMOS.with(|all| all.bytes + row_bytes < all.most_bytes && all.is_hot(name)) != Some(true)
        {
            return;
        }
        let (opened, Some(left)) = (Tick::now(), time_to_live()) else { return };
        // The key's expiry counts whole milliseconds.
        let expiry =
            u64::try_from(left).map_or(Tick::NEVER, |left| opened.after(Duration::from_millis(left.saturating_sub(1))));
        let resp: Rc<[u8]> = output::encode(reply, form.protocol()).into();
        MEMOS.with(|all| {
            all.bytes += resp.len() + OVERHEAD;
            let replaced = all.memos.insert((name, form), Memo { resp, stamp, expiry, opened, hits: 0 });
            all.bytes -= replaced.map_or(0, |memo| memo.resp.len() + OVERHEAD);
        });
    }

    fn is_hot(&mut self, name: u128) -> bool {
        let ((tag, hits), own_tag) = (&mut self.recent[name as usize % FILTER_SLOTS], (name >> 120) as u8);
        (*tag, *hits) = (own_tag, if *tag == own_tag { (*hits + 1) % 3 } else { 0 });
        *hits == 2
    }

    pub(super) fn forget(key: &[u8]) {
        MEMOS.with(|all| {
            let Some(name) = (!all.memos.is_empty()).then(|| identity(key)) else { return };
            let forgotten = Form::ALL.into_iter().filter_map(|form| all.memos.remove(&(name, form)));
            all.bytes -= forgotten.map(|memo| memo.resp.len() + OVERHEAD).sum::<usize>();
        });
    }

    /// Drops the memos that are no longer used, and any beyond `most_bytes`, a few at a time.
    pub fn age(now: Tick, most_bytes: usize) {
        const MOST_AT_ONCE: usize = 4096;
        MEMOS.with(|all| {
            // The last memo to be added may go a little past the limit, which is no reason to look at them all.
            let mut excess = all.bytes.saturating_sub(most_bytes + 4 * LARGEST_ROW);
            all.most_bytes = most_bytes;
            if excess == 0 && now.since(all.aged) < IDLE_LIFE / 5 {
                return;
            }
            let must_go = |_: &_, memo: &mut Memo| {
                let is_excess = excess > 0;
                excess = excess.saturating_sub(memo.resp.len() + OVERHEAD);
                is_excess || now.since(memo.opened) > IDLE_LIFE
            };
            let gone = all.memos.extract_if(must_go).take(MOST_AT_ONCE);
            let (count, bytes) = gone.fold((0, 0), |sum, (_, memo)| (sum.0 + 1, sum.1 + memo.resp.len() + OVERHEAD));
            all.bytes -= bytes;
            if count < MOST_AT_ONCE {
                all.aged = now;
                all.memos.shrink_to(4 * all.memos.len());
            }
        });
    }
}
