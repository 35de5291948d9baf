//! Which tables are on which page of the manifest, and which pages have to be written.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use crate::base::Hasher;
use crate::cache::{Cache, SavedChanges, SavedId};

const PER_PAGE: usize = 16;

#[derive(Default)]
pub struct Pages {
    /// Page after page. The last one fills any gap, so a removal changes at most two pages.
    ids: IndexSet<SavedId, Hasher>,
    /// These may lie beyond the end, and are then written empty.
    outdated: BTreeSet<usize>,
}

impl Pages {
    pub fn count(&self) -> usize {
        self.ids.len().div_ceil(PER_PAGE)
    }

    pub fn update(&mut self, cache: &Cache, changes: SavedChanges) {
        let SavedChanges::Some(changed) = changes else {
            let before = self.count();
            self.ids = cache.saved_ids().collect();
            return self.outdated.extend(0..before.max(self.count()));
        };
        for id in changed {
            if cache.is_saved(&id) {
                self.outdated.insert(self.ids.insert_full(id).0 / PER_PAGE);
            } else if let Some((index, _)) = self.ids.swap_remove_full(&id) {
                self.outdated.extend([index / PER_PAGE, self.ids.len() / PER_PAGE]);
            }
        }
    }

    pub fn outdated(&self) -> usize {
        self.outdated.len()
    }

    pub fn take_outdated(&mut self, most: usize) -> Vec<usize> {
        std::iter::from_fn(|| self.outdated.pop_first()).take(most).collect()
    }

    pub fn ids_on(&self, page: usize) -> impl Iterator<Item = &SavedId> {
        (page * PER_PAGE..(page + 1) * PER_PAGE).map_while(|index| self.ids.get_index(index))
    }
}
