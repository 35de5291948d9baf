//! Discovers a table's columns and key.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ddl_race::despite_ddl;
use super::types::{self, ColumnInfo};
use super::writes::{skipped_times, ties};
use super::{Session, checkpoint_table, ddl_digest, foreign_keys, lineage, queries, rows};
use crate::base::Problem;
use crate::base::error::{Code, Error, Result, shown};
use crate::config::Settings;
use crate::config::catalog::{Catalog, Query, Tables};
use crate::schema::{
    Backing, Column, Definition, IdOwner, JsonForm, KeyColumn, KeyType, Lineage, Name, Scope, TableDef, TableName,
    WriteMode, is_local_engine, key, sql,
};

/// The settings that a definition depends on.
pub struct Blueprint {
    pub scope: Scope,
    pub prefix: String,
    pub tables: Tables,
    pub queries: Arc<BTreeMap<String, Query>>,
}

impl Blueprint {
    /// `None` while there is no URL.
    pub fn new(settings: &Settings, catalog: &Catalog) -> Result<Option<Self>> {
        let Some(address) = &settings.access.address else { return Ok(None) };
        let scope = Scope::new(&address.database, &settings.tables);
        let (tables, queries) = (catalog.resolve(&scope)?, catalog.queries.clone());
        Ok(Some(Self { tables, queries, scope, prefix: settings.place.prefix.clone() }))
    }

    /// The scope and the name in the letter case that counts on the session's server.
    pub(super) fn as_stored(&self, name: &TableName, session: &Session) -> (Scope, TableName) {
        if session.folds_names {
            (self.scope.lowercase(), name.lowercase())
        } else {
            (self.scope.clone(), name.clone())
        }
    }

    pub fn query(&self, name: &[u8]) -> Result<&Query> {
        let found = str::from_utf8(name).ok().and_then(|name| self.queries.get(name));
        found.ok_or_else(|| Code::NoQuery.because(format!("the catalog has no query {}", shown(name))))
    }
}

pub fn load(session: &mut Session, blueprint: &Blueprint, name: &Name) -> Result<Definition> {
    Ok(match name {
        Name::Table(name) => Definition::Table(load_table(session, blueprint, name)?.into()),
        Name::Query(name) => Definition::Query(queries::catalog::load(session, blueprint, name)?.into()),
        Name::Find(find) => Definition::Query(queries::find::load(session, blueprint, find)?.into()),
        Name::Shape(shape) => Definition::Query(queries::shape::load(session, blueprint, shape)?.into()),
    })
}

pub fn load_table(session: &mut Session, blueprint: &Blueprint, name: &TableName) -> Result<TableDef> {
    let (scope, name) = blueprint.as_stored(name, session);
    scope.check(&name)?;
    let label = scope.label(&name);
    despite_ddl(|| describe(session, &name, &label, blueprint)).map_err(|error| {
        if !error.is_missing_or_denied() {
            return error;
        }
        let hint = if name.table.contains('.') { "; another database must be listed in mycache.tables" } else { "" };
        Code::NoTable.because(format!("table {} cannot be read: {}{hint}", shown(&label), error.message))
    })
}

/// Every table that can be served.
pub fn load_all(session: &mut Session, blueprint: &Blueprint) -> Result<Vec<TableDef>> {
    let tables = session.records("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES ORDER BY 1, 2")?;
    let defs = tables.iter().map(|table| load_table(session, blueprint, &TableName::new(table.text(0), table.text(1))));
    defs.filter(|def| !def.as_ref().is_err_and(|error| error.code == Code::NoTable)).collect()
}

/// What `def.backing.ddl_digest` would be now.
pub fn ddl_digest(session: &mut Session, def: &TableDef) -> Result<u64> {
    let names: BTreeSet<&TableName> = def.sources().collect();
    let definitions = names.into_iter().map(|name| Ok(foreign_keys::show_create(session, name)?.unwrap_or_default()));
    Ok(ddl_digest::of_all(definitions.collect::<Result<Vec<_>>>()?.iter()))
}

fn describe(session: &mut Session, name: &TableName, label: &str, blueprint: &Blueprint) -> Result<TableDef> {
    let refuse = |why: String| Code::NoTable.because(format!("table {} {why}", shown(label)));
    // First, because it waits for DDL that is logged but not finished, which information_schema does not.
    let definition = foreign_keys::show_create(session, name)?;
    let indexes = indexes(session, name)?;
    let all = types::columns(session, name)?;
    let policy = blueprint.tables.policy(name);
    let is_excluded =
        |name: &String| policy.exclude.iter().any(|excluded| excluded.to_lowercase() == name.to_lowercase());
    let readable: Vec<&ColumnInfo> =
        all.iter().filter(|column| column.is_readable && !is_excluded(&column.name)).collect();

    let key_names = indexes.into_iter().find(|index| index.identifies_rows).map(|index| (index.name, index.columns));
    let (index, key_names) = key_names.ok_or_else(|| refuse("has no primary key and no NOT NULL unique key".into()))?;
    // A misspelt or renamed column would be served, so the table is not.
    let is_known = |name: &&String| {
        definition.is_none() || all.iter().any(|column| column.name.to_lowercase() == name.to_lowercase())
    };
    let unknown = policy.exclude.iter().find(|name| !is_known(name)).map(|name| (name, "does not exist"));
    let mistake =
        unknown.or_else(|| key_names.iter().find(|name| is_excluded(name)).map(|name| (name, "is part of the key")));
    if let Some(((column, problem), entry)) = mistake.zip(blueprint.tables.get(name)) {
        let problem = format!("excluded column {} {problem}", shown(column));
        return Err(Error { code: Code::NoTable, ..entry.mistake(&problem) });
    }
    let is_row_end = |name: &String| all.iter().any(|column| column.name == *name && column.is_row_end());
    let key = key_names.iter().filter(|name| !is_row_end(name)).map(|name| {
        let column = readable.iter().position(|column| column.name == *name);
        let column = column.ok_or_else(|| refuse(format!("needs the SELECT grant on key column {}", shown(name))))?;
        let ColumnInfo { ordinal, sql_type, .. } = readable[column];
        let kind = readable[column].key_type().ok_or_else(|| refuse(format!("has a key of type {sql_type}")))?;
        Ok(KeyColumn { column, ordinal: *ordinal, kind, sql_type: sql_type.clone() })
    });
    let key: Vec<KeyColumn> = key.collect::<Result<_>>()?;
    let clustered_index = key.iter().all(|key| readable[key.column].is_primary).then_some(index);

    let is_json = |column: &ColumnInfo| definition.as_ref().is_some_and(|text| column.is_checked_as_json(text));
    let columns = readable.iter().map(|column| Column {
        name: column.name.clone(),
        json: if is_json(column) { JsonForm::Embedded } else { column.json_form() },
    });
    let columns: Vec<Column> = columns.collect();
    let rules =
        readable.iter().zip(&columns).map(|(info, column)| info.rule(session, column.json == JsonForm::Embedded));
    let rules = rules.collect();
    let engine = format!("SELECT ENGINE FROM information_schema.TABLES WHERE {}", types::is_table(name));
    let engine = session.records(&engine)?.first().map(|record| record.text(0)).unwrap_or_default();
    let foreign_keys::Ancestry { cascades, foreign_keys, outer_keys, hidden, definitions } =
        foreign_keys::ancestry(session, name, definition)?;
    let volatility = readable.iter().find_map(|column| {
        let (name, what) = (shown(&column.name), column.volatile(&all)?);
        Some(Problem::new(
            format!("virtual column {name} uses {what}, so it changes by itself"),
            "exclude it in the catalog",
        ))
    });
    let merged_into = merge_table_over(session, name, &engine)?;
    let foreign_engine = (!is_local_engine(&engine)).then(|| engine.clone());
    let (ddl_digest, table_digests) = (ddl_digest::of_all(definitions.values()), ddl_digest::of_each(&definitions));
    let mut def = TableDef {
        name: name.clone(),
        label: label.to_owned(),
        stem: key::stem(&blueprint.prefix, label),
        policy,
        columns,
        types: Vec::new(),
        key,
        is_star: false,
        shape: 0,
        backing: Backing {
            ddl_digest,
            table_digests,
            cascades,
            foreign_keys,
            hidden,
            merged_into,
            foreign_engine,
            volatility,
        },
        lineage: Lineage::default(),
        engine,
        clustered_index,
        is_decodable: all.iter().all(ColumnInfo::is_decodable),
        rules,
        queue_obstacle: None,
        skipped_times: Vec::new(),
        ties: Default::default(),
    };
    if def.policy.write != WriteMode::Off {
        def.ties = ties::read(session, name)?.into();
    }
    def.queue_obstacle = queue_obstacle(session, &def, &readable, blueprint)?;
    let has_timestamp = def.rules.iter().any(|rule| matches!(rule.kind, Some(KeyType::Timestamp { .. })));
    if has_timestamp && def.policy.write == WriteMode::Behind {
        def.skipped_times = skipped_times::find(session)?;
    }
    (def.shape, def.types) = rows::shape(session, &def)?;
    def.is_star = match rows::shape(session, &TableDef { is_star: true, ..def.clone() }) {
        Err(error) if error.is_missing_or_denied() => false,
        shape => shape?.0 == def.shape,
    };
    def.lineage = lineage::load(session, &def, &outer_keys, &blueprint.tables)?;
    Ok(def)
}

/// A MERGE table that writes to this one, of those that the account can see.
pub(super) fn merge_table_over(session: &mut Session, name: &TableName, engine: &str) -> Result<Option<TableName>> {
    if engine != "MyISAM" {
        return Ok(None);
    }
    let merges =
        session.records("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE ENGINE LIKE 'MRG%'")?;
    for merge in merges.iter().map(|merge| TableName::new(merge.text(0), merge.text(1))) {
        let definition = foreign_keys::show_create(session, &merge)?;
        let lists_table =
            |text: String| text.split(" UNION=").skip(1).any(|union| union.contains(&sql::identifier(&name.table)));
        if definition.is_none_or(lists_table) {
            return Ok(Some(merge));
        }
    }
    Ok(None)
}

fn queue_obstacle(
    session: &mut Session,
    def: &TableDef,
    columns: &[&ColumnInfo],
    blueprint: &Blueprint,
) -> Result<Option<Problem>> {
    let Some(entry) = blueprint.tables.get(&def.name).filter(|_| def.policy.write == WriteMode::Behind) else {
        return Ok(None);
    };
    if def.policy.id_owner == IdOwner::Redis
        && !matches!(def.key[..], [KeyColumn { kind: KeyType::Integer { .. }, .. }])
    {
        return Err(Error {
            code: Code::NoTable,
            ..entry.mistake("id_owner = \"redis\" needs a key of one integer column")
        });
    }
    Ok(if !def.is_transactional() {
        let what = format!("a {} table cannot share a transaction with the checkpoint", def.engine);
        Some(Problem::new(what, sql::convert_to_innodb(&def.name)))
    } else if !columns.iter().any(|column| column.privileges.contains("update") || column.privileges.contains("insert"))
    {
        let grant = session.account.grant("INSERT, UPDATE, DELETE", &sql::table(&def.name));
        Some(Problem::new("the account may not write", grant))
    } else {
        checkpoint_table::prepare(session)?
    })
}

pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    /// The columns of which it holds only the start.
    pub prefixed: Vec<String>,
    pub is_unique: bool,
    /// Whether it is unique, allows no NULL, and has no expression.
    pub identifies_rows: bool,
    /// Whether MySQL can look up a value in it. A full-text, spatial, hashed or invisible one is of no use for that.
    pub finds_values: bool,
}

/// MySQL lists the primary key, or its stand-in, first.
pub fn indexes(session: &mut Session, name: &TableName) -> Result<Vec<Index>> {
    const NON_UNIQUE: usize = 1;
    const KEY_NAME: usize = 2;
    const COLUMN_NAME: usize = 4;
    const SUB_PART: usize = 7;
    const NULLABLE: usize = 9;
    let parts = session.records(&format!("SHOW KEYS FROM {}", sql::table(name)))?;
    let indexes = parts.chunk_by(|a, b| a.bytes(KEY_NAME) == b.bytes(KEY_NAME)).map(|key| {
        let is_unique = key[0].number(NON_UNIQUE) == 0;
        let is_unusable = |(name, value): (Cow<str>, &[u8])| {
            matches!(
                (&*name, value),
                ("Index_type", b"FULLTEXT" | b"SPATIAL" | b"HASH" | b"VECTOR")
                    | ("Visible", b"NO")
                    | ("Ignored", b"YES")
            )
        };
        Index {
            finds_values: !key[0].named_values().any(is_unusable),
            name: key[0].text(KEY_NAME),
            columns: key.iter().map(|part| part.text(COLUMN_NAME)).collect(),
            prefixed: key.iter().filter(|part| !part.is_null(SUB_PART)).map(|part| part.text(COLUMN_NAME)).collect(),
            is_unique,
            identifies_rows: is_unique
                && key.iter().all(|part| part.bytes(NULLABLE).is_empty() && !part.bytes(COLUMN_NAME).is_empty()),
        }
    });
    Ok(indexes.collect())
}
