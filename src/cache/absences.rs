//! The ids for which MySQL has lately found no row. They take no room in Redis.

use crate::base::Shares;
use std::num::NonZero;

use lru::LruCache;

use super::{Stamp, spelling};

pub struct Absences {
    /// By the identity of the key.
    stamps: LruCache<u128, Stamp>,
}

impl Absences {
    pub fn new(shares: Shares) -> Self {
        // Unlike `LruCache::new`, this allocates nothing in advance.
        let mut new = Self { stamps: LruCache::unbounded() };
        new.set_memory(shares);
        new
    }

    pub fn set_memory(&mut self, shares: Shares) {
        self.stamps.resize(NonZero::new(shares.absences()).unwrap_or(NonZero::<usize>::MIN));
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn insert(&mut self, key: &[u8], stamp: Stamp) {
        self.stamps.put(spelling::identity(key), stamp);
    }

    /// Counts as a use, which keeps the absence from being pushed out.
    pub fn get(&mut self, key: &[u8]) -> Option<Stamp> {
        self.stamps.get(&spelling::identity(key)).copied()
    }

    pub fn peek(&self, key: &[u8]) -> Option<Stamp> {
        self.stamps.peek(&spelling::identity(key)).copied()
    }

    pub fn remove(&mut self, key: &[u8]) {
        if !self.stamps.is_empty() {
            self.stamps.pop(&spelling::identity(key));
        }
    }
}
