//! The mirrors that lack rows, for `health` and STATUS.

use indexmap::IndexSet;

use crate::base::Problem;
use crate::config::catalog::Entry;
use crate::schema::{OnChange, TableName};
use crate::services::Context;

/// A mirror is listed from when it may have lost rows until a warm-up has read all of it.
#[derive(Default)]
pub struct IncompleteMirrors {
    names: IndexSet<TableName>,
}

/// What the catalog says of the table, if this node mirrors it. `name` is spelled as a definition would have it.
pub fn mirror_entry<'a>(cx: &'a Context, name: &TableName) -> Option<&'a Entry> {
    let listed = &cx.tables.blueprint().ok().filter(|_| !cx.redis.is_replica())?.tables.0;
    let is_mirrored = |entry: &Entry| entry.policy.on_change == OnChange::Mirror;
    let by_folding = || {
        let mut mirrors = listed.iter().filter(|(_, entry)| is_mirrored(entry));
        mirrors.find(|(own, _)| cx.tables.stored_name((*own).clone()) == *name).map(|(_, entry)| entry)
    };
    listed.get(name).or_else(by_folding).filter(|entry| is_mirrored(entry))
}

pub fn is_mirror(cx: &Context, name: &TableName) -> bool {
    mirror_entry(cx, name).is_some()
}

impl IncompleteMirrors {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn contains(&self, name: &TableName) -> bool {
        self.names.contains(name)
    }

    /// Does nothing if the table is no mirror.
    pub fn add(&mut self, cx: &Context, name: &TableName) {
        if is_mirror(cx, name) {
            self.names.insert(name.clone());
        }
    }

    pub fn remove(&mut self, name: &TableName) {
        self.names.swap_remove(name);
    }

    /// For a new catalog. Returns the tables that are no longer mirrors.
    pub fn take_former(&mut self, cx: &Context) -> Vec<TableName> {
        let (kept, former) = self.names.drain(..).partition::<Vec<_>, _>(|name| is_mirror(cx, name));
        self.names.extend(kept);
        former
    }

    /// `explain` gives the state of a table's warm-up, and what to do about it.
    pub fn problem(&self, explain: impl FnOnce(&TableName) -> (String, &'static str)) -> Option<Problem> {
        let name = self.names.first()?;
        let (state, fix) = explain(name);
        let others = if self.len() > 1 { format!(", as are {} more", self.len() - 1) } else { String::new() };
        Some(Problem::new(format!("the mirror of {name} is incomplete{others} (warm-up {state})"), fix))
    }
}
