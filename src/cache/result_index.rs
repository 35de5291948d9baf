//! One query's stored results, with what each depends on.
//!
//! It lives only in this process. That is enough, because a primary never serves a result that another process stored.
//! Ordered maps grow without the pause of a rehash.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Store;
use crate::schema::Interest;

/// After this many inserts, `keep_pace` checks some results: more than as many while it finds dead ones, and else a few.
const INSERTS_PER_CHECK: usize = 32;
const MANY_CHECKED: usize = 48;
const FEW_CHECKED: usize = 4;

pub struct StoredResult {
    pub key: Arc<[u8]>,
    pub interests: Arc<[Interest]>,
}

/// A key with its hash in front. That spares comparing keys, and makes any run of results a fair sample.
type Place = (u64, Arc<[u8]>);

#[derive(Default)]
pub struct ResultIndex {
    /// The only strong references, so that removing a result ends its places in the `InterestIndex`.
    results: BTreeMap<Place, Arc<StoredResult>>,
    /// The last result that was checked for still being in Redis.
    checked: Place,
    /// Whether the last check found one that was not.
    has_found_dead: bool,
    /// How many have been inserted since `keep_pace` last checked some.
    unchecked: usize,
}

fn place(key: Arc<[u8]>) -> Place {
    (xxh3_64(&key), key)
}

impl ResultIndex {
    pub fn len(&self) -> usize {
        self.results.len()
    }

    pub fn insert(&mut self, key: &[u8], interests: Arc<[Interest]>) -> Arc<StoredResult> {
        let result = Arc::new(StoredResult { key: key.into(), interests });
        self.results.insert(place(result.key.clone()), result.clone());
        self.unchecked += 1;
        result
    }

    pub fn remove(&mut self, key: &[u8]) {
        if !self.results.is_empty() {
            self.results.remove(&place(key.into()));
        }
    }

    /// False for a result that was dropped, and is only waiting to be freed.
    pub fn holds(&self, result: &Arc<StoredResult>) -> bool {
        self.results.get(&place(result.key.clone())).is_some_and(|own| Arc::ptr_eq(own, result))
    }

    /// Keeps the index in proportion to what Redis holds, however fast results come and go.
    pub fn keep_pace(&mut self, store: &mut dyn Store) {
        if self.unchecked >= INSERTS_PER_CHECK {
            self.unchecked = 0;
            self.prune(store, if self.has_found_dead { MANY_CHECKED } else { FEW_CHECKED });
        }
    }

    /// Looks at the next `count` results, and forgets those that Redis has expired or evicted. Returns how many
    /// it has looked at. After fewer than `count`, the next call starts from the first again.
    pub fn prune(&mut self, store: &mut dyn Store, count: usize) -> usize {
        let after = (Bound::Excluded(&self.checked), Bound::Unbounded);
        let next: Vec<Place> = self.results.range(after).take(count).map(|(place, _)| place.clone()).collect();
        self.checked = next.get(count - 1).cloned().unwrap_or_default();
        let before = self.len();
        for place in next.iter().filter(|(_, key)| store.stamp(key).is_none()) {
            self.results.remove(place);
        }
        self.has_found_dead = self.len() < before;
        next.len()
    }
}
