//! The mirrors that lack rows, for `health` and STATUS.

use indexmap::IndexSet;

use crate::base::Problem;
use crate::schema::{OnChange, TableName};
use crate::services::{Context, tables};

/// A mirror is listed from when it may have lost rows until a warm-up has read all of it.
#[derive(Default)]
pub struct IncompleteMirrors {
    names: IndexSet<TableName>,
}

/// Whether the catalog has the table mirrored, loaded or not.
pub fn is_mirror(cx: &Context, name: &TableName) -> bool {
    let on_change = match tables::id_of(cx, name).and_then(|id| cx.cache.table(id)) {
        Some(table) => Some(table.on_change()),
        None => cx.tables.blueprint().ok().and_then(|own| own.tables.get(name)).map(|entry| entry.policy.on_change),
    };
    on_change == Some(OnChange::Mirror) && !cx.redis.is_replica()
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
