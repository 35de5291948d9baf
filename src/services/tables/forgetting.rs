//! Drops the definitions that DDL or a change of settings has outdated.

use super::STEP;
use crate::binlog::Alteration;
use crate::cache::Reason;
use crate::schema::{Origin, TableName};
use crate::services::Context;

/// Drops the entries and definitions that depend on something that `concerns` picks, loaded or on their way.
pub fn forget(cx: &mut Context, concerns: impl Fn(Origin) -> bool + 'static, reason: Reason) {
    let concerned = cx.cache.tables().filter(|(_, table)| table.def().is_outdated_by(&concerns));
    cx.cache.forget_many(concerned.map(|(id, _)| id).collect(), reason);
    cx.tables.note_ddl(cx.clock.event(), concerns);
}

/// Like `forget`, without going through the definitions that depend on none of these tables.
pub fn forget_tables(cx: &mut Context, names: Vec<TableName>, reason: Reason) {
    cx.cache.forget_many(names.iter().flat_map(|name| cx.cache.made_from(name)).collect(), reason);
    cx.tables.note_ddl(cx.clock.event(), move |origin| matches!(origin, Origin::Table(name) if names.contains(name)));
}

/// Like `forget`, for DDL that has changed no row. What it has not outdated stays. Before any later change is applied,
/// `go_on_altering` must have returned false.
pub fn alter(cx: &mut Context, alteration: Alteration) {
    let (name, ids) = (alteration.table.clone(), cx.cache.made_from(&alteration.table).collect());
    cx.tables.altering = Some((alteration, ids));
    cx.tables.note_ddl(cx.clock.event(), move |origin| origin == Origin::Table(&name));
    go_on_altering(cx);
}

/// Compares a few more definitions with the latest alteration. Returns whether there were any.
pub fn go_on_altering(cx: &mut Context) -> bool {
    cx.tables.altering.take_if(|(_, ids)| ids.is_empty());
    let Some((alteration, ids)) = &mut cx.tables.altering else { return false };
    let mut outdated = ids.split_off(ids.len().saturating_sub(STEP));
    outdated.retain(|&id| cx.cache.table(id).is_some_and(|table| !alteration.keeps(table.def())));
    cx.cache.forget_many(outdated, Reason::Ddl);
    true
}
