//! Leads from other spellings of an id to the key that its row is stored under, in tables with a collated key.
//!
//! Which spellings are equal never changes under one definition, so no change to a row has to drop an alias.

use std::num::NonZero;

use lru::LruCache;

use super::{Table, spelling};
use crate::base::Shares;
use crate::schema::{Key, TableId};

/// Longer keys get no alias, which keeps the aliases' memory small.
const LONGEST_KEY: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Alias {
    /// MySQL found the row under the key with this identity.
    Spelling(u128),
    /// The row's key folds to the key with this identity. Good for evicting, but no proof that an id finds the row.
    Folded(u128),
}

pub struct Aliases {
    own_keys: LruCache<(TableId, Alias), Key>,
}

impl Aliases {
    pub fn new(shares: Shares) -> Self {
        // Unlike `LruCache::new`, this allocates nothing in advance.
        let mut new = Self { own_keys: LruCache::unbounded() };
        new.set_memory(shares);
        new
    }

    pub fn set_memory(&mut self, shares: Shares) {
        self.own_keys.resize(NonZero::new(shares.aliases()).unwrap_or(NonZero::<usize>::MIN));
    }

    /// MySQL was asked for the key `asked`, and found the row whose key is `own`.
    pub fn learn(&mut self, table: &Table, asked: &[u8], own: &Key) {
        let Some(def) = table.def().as_table().filter(|def| def.is_collated() && own.len() <= LONGEST_KEY) else {
            return;
        };
        if asked != &own[..] {
            self.own_keys.put((table.id(), Alias::Spelling(spelling::identity(asked))), own.clone());
        }
        if let Some(folded) = spelling::folded(def, own).filter(|folded| folded != own) {
            self.own_keys.put((table.id(), Alias::Folded(spelling::identity(&folded))), own.clone());
        }
    }

    /// The key of the row that `key` finds. Counts as a use, which keeps the alias from being pushed out.
    pub fn get(&mut self, id: TableId, key: &[u8]) -> Option<&Key> {
        if self.own_keys.is_empty() { None } else { self.own_keys.get(&(id, Alias::Spelling(spelling::identity(key)))) }
    }

    pub fn peek(&self, id: TableId, key: &[u8]) -> Option<&Key> {
        if self.own_keys.is_empty() {
            None
        } else {
            self.own_keys.peek(&(id, Alias::Spelling(spelling::identity(key))))
        }
    }

    /// The keys under which the row that `key` finds may be stored, as far as is known. `key` itself comes last.
    pub fn all_spellings(&self, table: &Table, key: &Key) -> Vec<Key> {
        let folded = table.def().as_table().and_then(|def| spelling::folded(def, key));
        let by_fold = folded
            .as_ref()
            .and_then(|folded| self.own_keys.peek(&(table.id(), Alias::Folded(spelling::identity(folded)))));
        self.peek(table.id(), key).into_iter().chain(by_fold).cloned().chain(folded).chain([key.clone()]).collect()
    }
}
