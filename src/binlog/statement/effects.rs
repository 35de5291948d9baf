//! Decides what a logged write or DDL means for the cache.

use super::edit::Body;
use super::known_tables::KnownTables;
use super::literal::Known;
use super::row_changes::{Image, RowChange, Setting};
use super::system_schema::{self, Bearing};
use super::tokens::Stream;
use super::{Alteration, HarmlessDdl, Write};
use crate::base::{HashMap, HashSet, Problem};
use crate::binlog::cascades::CascadeList;
use crate::binlog::changed_rows::{ChangedRowList, Logged};
use crate::binlog::cursor::Position;
use crate::binlog::event::Query;
use crate::binlog::interpreter::KEYS_PER_CHANGE;
use crate::binlog::key_value::Part;
use crate::binlog::side_connection::SideConnection;
use crate::binlog::watchlist::{Readers, Watch, Watchlist};
use crate::binlog::{Change, Extent};
use crate::cache::Reason;
use crate::mysql::write_target::{Layout, TableKind};
use crate::mysql::{ddl_digest, definitions};
use crate::schema::{
    Casing, Cause, ChangeKinds, Facet, Key, Mark, OnChange, Origin, TableDef, TableId, TableName, WriteMode,
};

pub enum Effect {
    Send(Change),
    /// The rows of one table, or with `None` of all.
    Drop(Option<TableId>, Reason),
    Privileges,
}

/// Why a write may have reached any table, if a grant would settle that.
struct Doubt(Option<Problem>);

/// What is remembered from one statement to the next. All names must be spelled as the server stores them.
#[derive(Default)]
pub struct Statements {
    tables: KnownTables,
    /// The views that the log has shown being made in the `mysql` schema.
    system_views: HashSet<TableName>,
    /// Where the log ended when a table was last looked at because of DDL that `restates` something.
    restated_read_at: HashMap<TableName, Position>,
}

impl Statements {
    pub fn write(
        &mut self,
        write: &Write,
        query: &Query,
        insert_id: Option<u64>,
        side: &mut SideConnection,
        watchlist: &Watchlist,
        mark: Mark,
    ) -> Vec<Effect> {
        let bearings = write.targets.iter().filter_map(system_schema::bearing).map(|bearing| match bearing {
            Bearing::Grants => Effect::Privileges,
            Bearing::Routines => Effect::Send(Change::Definitions(Extent::Routines, Reason::Ddl)),
            Bearing::TimeZones => Effect::Drop(None, Reason::Statement),
        });
        let mut effects: Vec<Effect> = bearings.collect();
        let doubts = self.doubts(write, query, side);
        if !doubts.is_empty() {
            effects.push(Effect::Drop(None, Reason::Statement));
            effects.extend(doubts.into_iter().filter_map(|doubt| doubt.0).map(Change::MissingGrant).map(Effect::Send));
            return effects;
        }
        for (name, watch) in write.targets.iter().filter_map(|name| Some((name, watchlist.get(name)?))) {
            let layout = self.tables.layout(side, name, &watch);
            let known = layout.as_deref().and_then(|layout| {
                let body = Body::read(Stream::new(&query.sql, query.session.quoting, ""))?;
                Setting { layout, session: &query.session, insert_id }.changes(&body.edit()?)
            });
            let changes = known.unwrap_or_else(|| {
                vec![if write.deletes || write.updates { RowChange::unknown() } else { RowChange::unknown_insert() }]
            });
            if let Some((table, def)) = &watch.rows {
                match evict_rows(*table, def, &changes, mark) {
                    Some(evictions) => effects.extend(evictions.into_iter().map(Effect::Send)),
                    None => effects.push(Effect::Drop(Some(*table), Reason::Statement)),
                }
            }
            if let Some(readers) = &watch.readers {
                let rows = changed_rows(readers, layout.as_deref(), &changes);
                effects.extend(rows.finish(side, mark, Reason::Statement).map(Effect::Send));
            }
            let (evictions, untraced) = cascades(&watch, write, layout.as_deref(), &changes).finish(side, mark);
            effects.extend(evictions.into_iter().map(Effect::Send));
            effects.extend(untraced.into_iter().map(|table| Effect::Drop(Some(table), Reason::Cascade)));
        }
        effects
    }

    /// Empty if the write is known to change only its targets, and what their foreign keys lead to.
    fn doubts(&mut self, write: &Write, query: &Query, side: &mut SideConnection) -> Vec<Doubt> {
        let targets = write.targets.iter().map(|name| (name, true));
        let doubt = |(name, is_target): (&TableName, bool)| {
            let Some(facts) = self.tables.facts(side, name) else { return Some(Doubt(None)) };
            let needs_no_grant = !is_target || system_schema::is_in_mysql(name);
            let is_certain = match facts.kind {
                TableKind::Unseen => needs_no_grant && self.is_system_table(name, write, query),
                TableKind::View => false,
                TableKind::Table { writes_elsewhere } => {
                    !is_target || (!writes_elsewhere && (needs_no_grant || facts.missing_grant.is_none()))
                }
            };
            let grant = facts.missing_grant.as_ref().filter(|_| facts.kind != TableKind::View);
            (!is_certain).then(|| Doubt(grant.map(|grant| grant.problem(name, is_target))))
        };
        targets.chain(write.sources.iter().map(|name| (name, false))).filter_map(doubt).collect()
    }

    /// Whether something that the account cannot see is known to be one of the server's tables, and no view.
    fn is_system_table(&self, name: &TableName, write: &Write, query: &Query) -> bool {
        match &query.session.databases {
            Some(databases) if *databases == ["mysql"] => system_schema::is_in_mysql(name),
            Some(_) if write.targets.len() + write.sources.len() == 1 => false,
            _ => system_schema::is_well_known(name) && !self.system_views.contains(name),
        }
    }

    pub fn note_view(&mut self, name: &TableName) {
        if system_schema::is_well_known(name) {
            self.system_views.insert(name.clone());
        }
    }

    /// For DDL that ends at `position`. Returns whether an earlier write may have been misjudged.
    pub fn redefine(&mut self, extent: &Extent, position: Position) -> bool {
        // DDL on a trigger names no table.
        let is_unnamed = matches!(extent, Extent::Tables(names) if names.is_empty());
        self.tables.forget(position, |name| is_unnamed || extent.covers(Origin::Table(name)))
    }

    pub fn forget_grants(&mut self) {
        self.tables.clear();
    }

    /// For DDL that ends at `position`. `None` if it has to count as any other DDL on its table.
    pub fn alter(&mut self, ddl: &HarmlessDdl, position: Position, side: &mut SideConnection) -> Option<Alteration> {
        let HarmlessDdl { table, changes_indexes, drops_indexes, restates } = ddl;
        // A unique index decides which rows an earlier REPLACE has hit. An engine can pass a write on.
        let was_misjudged = (*changes_indexes || *restates) && self.tables.has_seen_past(position, table);
        // If an earlier look saw past this statement, the two may have changed a column and changed it back.
        self.restated_read_at.retain(|_, read_at| position <= *read_at);
        if was_misjudged || (*restates && self.restated_read_at.contains_key(table)) {
            return None;
        }
        let (found, read_at) = side.read_schema(|session| {
            let Some(digest) = ddl_digest::of_table(session, table)? else { return Ok(None) };
            Ok(Some((digest, definitions::indexes(session, table)?)))
        })?;
        if *restates {
            self.restated_read_at.insert(table.clone(), read_at);
        }
        let (digest, indexes) = found?;
        if *changes_indexes || *restates {
            self.tables.forget(position, |name| name == table);
        }
        let columns = |index: &definitions::Index| index.columns.iter().map(|name| name.to_lowercase()).collect();
        Some(Alteration {
            table: table.clone(),
            digest,
            changes_indexes: *changes_indexes,
            drops_indexes: *drops_indexes,
            keys: indexes.iter().filter(|index| index.identifies_rows).map(columns).collect(),
            unique_indexes: indexes.iter().filter(|index| index.is_unique).map(columns).collect(),
        })
    }
}

/// `None` if the table has to be dropped.
fn evict_rows(table: TableId, def: &TableDef, changes: &[RowChange], mark: Mark) -> Option<Vec<Change>> {
    let new_key = ChangeKinds::update_of(def.key.iter().map(|column| column.ordinal)).with(ChangeKinds::INSERT);
    let (mut exact, mut spelled, mut has_new_keys, mut has_unknown_keys) = (Vec::new(), Vec::new(), false, false);
    for change in changes {
        let old = change.before.as_ref().map(|row| key_of(def, row).ok_or(())).transpose().ok()?;
        let new = change.after.as_ref().filter(|_| change.kinds.overlaps(new_key)).map(|row| key_of(def, row));
        has_new_keys |= new.is_some();
        has_unknown_keys |= new == Some(None);
        for (key, is_exact) in old.into_iter().chain(new.flatten()) {
            if is_exact { exact.push(key) } else { spelled.push(key) }
        }
    }
    // A mirror has to read each new row, and the write queue finds its copies by their own keys.
    let needs_own_keys = def.policy.on_change == OnChange::Mirror || def.policy.write == WriteMode::Behind;
    if needs_own_keys && (has_unknown_keys || !spelled.is_empty()) {
        return None;
    }
    let rows = |keys: &[Key]| Change::Rows { table, keys: keys.to_vec(), mark, has_new_keys, queue_writer: None };
    let spellings = spelled.chunks(KEYS_PER_CHANGE).map(|keys| Change::Spellings { table, keys: keys.to_vec(), mark });
    let new_rows = has_unknown_keys.then_some(Change::NewRows { table, mark });
    // Spellings go first, since they are cheapest while the row's own entry is still there to be found.
    Some(spellings.chain(exact.chunks(KEYS_PER_CHANGE).map(rows)).chain(new_rows).collect())
}

/// Also whether the key is spelled as the row stores it.
fn key_of(def: &TableDef, row: &Image) -> Option<(Key, bool)> {
    let parts = || def.key.iter().map(|column| row.get(column.ordinal));
    let texts = parts().map(|part| match part {
        Known::Exactly(text) | Known::Like(text) => Some(text),
        Known::Nothing | Known::Null => None,
    });
    let key = def.key_of(texts.collect::<Option<Vec<_>>>()?).ok()?;
    Some((key, parts().all(|part| matches!(part, Known::Exactly(_)))))
}

/// The value that a facet reads, as far as it is known.
fn read(layout: Option<&Layout>, row: &Image, facet: &Facet) -> Logged {
    let column = layout.and_then(|layout| layout.columns.get(facet.ordinal));
    let compares_as_column =
        facet.casing == Casing::AsStored && column.is_some_and(|own| facet.collation.as_ref() == Some(&own.collation));
    match row.get(facet.ordinal) {
        Known::Null => Logged::Null,
        Known::Exactly(text) => Logged::Value(Part::Known(text[..].into())),
        Known::Like(text) if compares_as_column => Logged::Value(Part::Known(text[..].into())),
        Known::Like(_) | Known::Nothing => Logged::Unknown,
    }
}

fn changed_rows<'a>(readers: &'a Readers, layout: Option<&Layout>, changes: &[RowChange]) -> ChangedRowList<'a> {
    let mut list = ChangedRowList::new(readers);
    for change in changes {
        let [before, after] = [&change.before, &change.after]
            .map(|row| row.as_ref().map(|row| move |facet: &Facet| read(layout, row, facet)));
        list.push(change.kinds, before.as_ref().map(|own| own as _), after.as_ref().map(|own| own as _));
    }
    list
}

/// What the write may change through foreign keys.
fn cascades<'a>(watch: &'a Watch, write: &Write, layout: Option<&Layout>, changes: &[RowChange]) -> CascadeList<'a> {
    let is_reached = |cause: &Cause| match cause {
        Cause::Delete { .. } => write.deletes,
        Cause::Update { column, is_automatic, .. } => write.assigned.iter().any(|name| *is_automatic || name == column),
    };
    let reached = watch.descendants.iter().filter(|(_, cause)| is_reached(cause));
    let mut list = CascadeList::new(watch, reached.map(|(table, _)| *table).collect());
    for change in changes {
        let Some(before) = &change.before else { continue };
        let keeps = |ordinal| !change.kinds.overlaps(ChangeKinds::update_of([ordinal]));
        list.push_row(change.after.as_ref().map(|_| &keeps as _), |facet| read(layout, before, facet));
    }
    list
}
