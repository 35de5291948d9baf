//! Finds the table or query that a call names. If it is not loaded, the call waits for it.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Code, Result};
use crate::schema::{Definition, Name, QueryDef, TableDef, TableId, TableName, key};
use crate::services::{Call, Context, NoReply, Outcome};

/// A definition that is loaded: a table's, unless `D` says otherwise.
#[derive(Clone, Copy)]
pub struct Loaded<D = Arc<TableDef>> {
    pub id: TableId,
    pub def: D,
}

/// A loaded table whose definition is borrowed.
pub type TableRef<'a> = Loaded<&'a Arc<TableDef>>;

impl Loaded {
    pub fn borrowed(&self) -> TableRef<'_> {
        Loaded { id: self.id, def: &self.def }
    }
}

impl Loaded<Definition> {
    pub fn as_table(&self) -> Option<TableRef<'_>> {
        Some(Loaded { id: self.id, def: self.def.as_table()? })
    }
}

impl From<Loaded> for Loaded<Definition> {
    fn from(Loaded { id, def }: Loaded) -> Self {
        Self { id, def: Definition::Table(def) }
    }
}

impl From<Loaded<Arc<QueryDef>>> for Loaded<Definition> {
    fn from(Loaded { id, def }: Loaded<Arc<QueryDef>>) -> Self {
        Self { id, def: Definition::Query(def) }
    }
}

/// `None` if the id is a query's, or has been forgotten.
pub fn by_id(cx: &Context, id: TableId) -> Option<Loaded> {
    Some(Loaded { id, def: cx.cache.table(id)?.def().as_table()?.clone() })
}

pub fn id_of(cx: &Context, name: &TableName) -> Option<TableId> {
    cx.cache.table_id(cx.tables.label_of(name)?.as_bytes())
}

pub fn id_of_query(cx: &Context, name: &[u8]) -> Option<TableId> {
    cx.cache.owner_of(&key::query_stem(cx.prefix(), name))
}

/// The table or query that an entry at `key` would belong to.
pub fn owner_of(cx: &Context, key: &[u8]) -> Option<TableId> {
    cx.cache.owner_of(key::stem_of(cx.prefix(), key)?)
}

/// The table as a client spells it.
pub fn find_table(cx: &mut Context, call: &Call, spelled: &[u8]) -> Result<Loaded, NoReply> {
    let by_other_spelling = || cx.cache.table_id(cx.tables.labels.get(spelled)?.as_bytes());
    if let Some(table) = cx.cache.table_id(spelled).or_else(by_other_spelling).and_then(|id| by_id(cx, id)) {
        return Ok(table);
    }
    let name = cx.tables.blueprint()?.scope.resolve(spelled)?;
    let table =
        id_of(cx, &name).and_then(|id| by_id(cx, id)).ok_or_else(|| cx.tables.wait_for(call, Name::Table(name)))?;
    cx.tables.labels.put(spelled.into(), table.def.label.clone());
    Ok(table)
}

pub fn find_query(cx: &Context, call: &Call, name: &[u8]) -> Result<Loaded<Arc<QueryDef>>, NoReply> {
    if let Some(query) = id_of_query(cx, name).and_then(|id| query_by_id(cx, id)) {
        return Ok(query);
    }
    cx.tables.blueprint()?.query(name)?;
    Err(cx.tables.wait_for(call, Name::Query(String::from_utf8_lossy(name).into())))
}

/// A query that is made from a client's call, and is not in the catalog. Its keys start with `stem`.
pub fn find_made(
    cx: &Context,
    call: &Call,
    stem: &[u8],
    name: impl FnOnce() -> Name,
) -> Result<Loaded<Arc<QueryDef>>, NoReply> {
    cx.cache.owner_of(stem).and_then(|id| query_by_id(cx, id)).ok_or_else(|| cx.tables.wait_for(call, name()))
}

fn query_by_id(cx: &Context, id: TableId) -> Option<Loaded<Arc<QueryDef>>> {
    Some(Loaded { id, def: cx.cache.table(id)?.def().as_query()?.clone() })
}

/// The query that an argument of STATUS or FLUSH names: as `query.<name>`, or bare if no such table is loaded.
pub fn named_query<'a>(cx: &Context, spelled: &'a [u8]) -> Option<&'a [u8]> {
    let bare = cx.cache.table_id(spelled).is_none().then_some(spelled);
    let blueprint = cx.tables.blueprint().ok()?;
    [spelled.strip_prefix(b"query."), bare].into_iter().flatten().find(|name| blueprint.query(name).is_ok())
}

/// A column or an id that does not fit may fit a newer definition, so the call first has an old one loaded again.
pub fn recheck_on_misfit(cx: &Context, call: &Call, id: TableId, outcome: Outcome) -> Outcome {
    match outcome {
        Err(NoReply::Error(error)) if matches!(error.code, Code::NoColumn | Code::BadId) && call.may_block => {
            let Some(table) = cx.cache.table(id) else { return Err(error.into()) };
            let is_fresh = call.arguments.iter().any(|word| word.eq_ignore_ascii_case(b"FRESH"));
            let leeway = if is_fresh { Duration::ZERO } else { cx.rules().max_stale / 2 };
            let is_old = call.arrived.since(table.definition_known(cx.cache.binlog_current())) > leeway;
            Err(if is_old { NoReply::Load(table.def().name()) } else { error.into() })
        }
        outcome => outcome,
    }
}
