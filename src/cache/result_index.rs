//! One query's stored results, with what each depends on.
//!
//! It lives only in this process. That is enough, because a primary never serves a result that another process stored.
//! Ordered maps grow without the pause of a rehash.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::Store;
use crate::schema::Interest;

pub struct StoredResult {
    pub key: Arc<[u8]>,
    pub interests: Box<[Interest]>,
}

#[derive(Default)]
pub struct ResultIndex {
    /// The only strong references, so that removing a result ends its places in the `InterestIndex`.
    results: BTreeMap<Arc<[u8]>, Arc<StoredResult>>,
    /// The last result that was checked for still being in Redis.
    checked: Arc<[u8]>,
    /// How many have been inserted since `keep_pace` last checked some.
    unpaid: usize,
}

impl ResultIndex {
    pub fn len(&self) -> usize {
        self.results.len()
    }

    pub fn insert(&mut self, key: &[u8], interests: &[Interest]) -> Arc<StoredResult> {
        let result = Arc::new(StoredResult { key: key.into(), interests: interests.into() });
        self.results.insert(result.key.clone(), result.clone());
        self.unpaid += 1;
        result
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.results.remove(key);
    }

    /// False for a result that was dropped, and is only waiting to be freed.
    pub fn holds(&self, result: &Arc<StoredResult>) -> bool {
        self.results.get(&result.key).is_some_and(|own| Arc::ptr_eq(own, result))
    }

    /// Checks five results for every four new ones. That keeps the index in proportion to what Redis holds, however
    /// fast results come and go.
    pub fn keep_pace(&mut self, store: &mut dyn Store) {
        if self.unpaid >= 16 {
            self.unpaid = 0;
            self.prune(store, 20);
        }
    }

    /// Looks at the next `count` results, and forgets those that Redis has expired or evicted. Returns how many
    /// it has looked at. After fewer than `count`, the next call starts from the first again.
    pub fn prune(&mut self, store: &mut dyn Store, count: usize) -> usize {
        let after = (Bound::Excluded(&*self.checked), Bound::Unbounded);
        let keys: Vec<_> = self.results.range::<[u8], _>(after).take(count).map(|(key, _)| key.clone()).collect();
        self.checked = keys.get(count - 1).cloned().unwrap_or_default();
        keys.iter().filter(|key| store.stamp(key).is_none()).for_each(|key| self.remove(key));
        keys.len()
    }
}
