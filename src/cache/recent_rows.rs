//! The rows that the binlog has lately reported for queries, kept for as long as a running query could have missed them.

use std::collections::VecDeque;

use super::recent_changes::{KnownChange, ReadStart};
use crate::base::HashMap;
use crate::schema::{ChangeKinds, ChangedRows, Interest, Mark, TableTag};

/// For each table. Older ones are merged.
const MOST_ROWS: usize = 4096;
/// A result that would take more comparisons than this counts as overtaken.
const MOST_COMPARISONS: usize = 50_000;

#[derive(Default)]
pub struct RecentRows {
    tables: HashMap<TableTag, History>,
}

#[derive(Default)]
struct History {
    /// In the order of the log.
    changes: VecDeque<(KnownChange, ChangedRows)>,
    rows: usize,
    /// The last change that there was no room for, and the kinds of all such.
    merged: Option<(KnownChange, ChangeKinds)>,
}

impl RecentRows {
    pub fn add(&mut self, change: KnownChange, changed: ChangedRows) {
        let history = self.tables.entry(changed.table).or_default();
        history.rows += changed.rows.len();
        history.changes.push_back((change, changed));
        while let Some((oldest, changed)) = history.changes.pop_front_if(|_| history.rows > MOST_ROWS) {
            history.rows -= changed.rows.len();
            history.merged =
                Some((oldest, history.merged.map_or(ChangeKinds::NONE, |own| own.1).with(changed.kinds())));
        }
    }

    pub fn are_all_visible(&self, table: TableTag, visible: Mark) -> bool {
        self.tables
            .get(&table)
            .and_then(|history| history.changes.back())
            .is_none_or(|(latest, _)| latest.mark <= visible)
    }

    pub fn have_changed(&self, table: TableTag, start: ReadStart) -> bool {
        let latest = self.tables.get(&table).and_then(|history| history.changes.back());
        latest.is_some_and(|(change, _)| change.overtakes(start))
    }

    /// Whether a result with these interests may have missed a change.
    pub fn overtake(&self, interests: &[Interest], start: ReadStart) -> bool {
        let mut comparisons = 0;
        interests.iter().any(|interest| {
            let Some(history) = self.tables.get(&interest.table) else { return false };
            let mut missed = history.changes.iter().rev().take_while(|(change, _)| change.overtakes(start));
            history.merged.is_some_and(|(change, kinds)| change.overtakes(start) && kinds.overlaps(interest.kinds))
                || missed.any(|(_, changed)| {
                    comparisons += changed.rows.len();
                    comparisons > MOST_COMPARISONS || changed.touch(interest)
                })
        })
    }

    /// Forgets what no read from `oldest` on can miss.
    pub fn prune(&mut self, oldest: ReadStart) {
        self.tables.retain(|_, history| {
            while let Some((_, changed)) = history.changes.pop_front_if(|(change, _)| !change.overtakes(oldest)) {
                history.rows -= changed.rows.len();
            }
            history.merged.take_if(|(change, _)| !change.overtakes(oldest));
            !history.changes.is_empty()
        });
    }
}
