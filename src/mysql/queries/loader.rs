//! Finds the tables behind a query's names and views, and which of their rows its results depend on.

use std::collections::HashMap;
use std::rc::Rc;

use super::refusal;
use crate::base::Problem;
use crate::base::error::{Result, shown, unless_refused};
use crate::mysql::analysis::{self, Mode, Relation, Statement, Table};
use crate::mysql::definitions::{self, Blueprint};
use crate::mysql::foreign_keys::{self, Ancestry};
use crate::mysql::{Session, ddl_digest, types};
use crate::schema::{KeyType, QueryDef, QueryKind, TableName, is_local_engine, key, sql};
use crate::select::{Select, first_volatile};

const DEEPEST_VIEW: usize = 16;

/// What has been found so far.
pub struct Loader<'a> {
    session: &'a mut Session,
    blueprint: &'a Blueprint,
    query: QueryDef,
    /// The first thing that can change the result with no known table changing.
    volatile: Option<String>,
    /// The first thing that may read tables that cannot be seen.
    opaque: Option<String>,
    json_columns: Vec<(TableName, String)>,
    definitions: Vec<String>,
    views: HashMap<TableName, Rc<(Statement, Vec<String>)>>,
}

/// Reads the SQL as the server will.
pub fn parse(session: &Session, sql: &str) -> Result<Select> {
    if session.application_has("ORACLE") {
        return Err(refusal("the server's sql_mode is ORACLE, whose syntax mycache cannot read"));
    }
    Select::parse_with(sql, session.application_quoting()).map_err(refusal)
}

impl<'a> Loader<'a> {
    /// `query` has only its name and its settings so far.
    pub fn analyse(
        session: &'a mut Session,
        blueprint: &'a Blueprint,
        query: QueryDef,
        select: Select,
    ) -> Result<Self> {
        let (volatile, opaque, json_columns, definitions, views) = Default::default();
        let mut loader = Self { session, blueprint, query, volatile, opaque, json_columns, definitions, views };
        let statement = loader.add_select(select, blueprint.scope.database(), 0)?;
        let mode = Mode { pads_chars: loader.session.application_has("PAD_CHAR_TO_FULL_LENGTH") };
        analysis::analyse(&statement, mode, &mut loader.query);
        Ok(loader)
    }

    pub fn session(&mut self) -> &mut Session {
        self.session
    }

    pub fn volatile(&self) -> Option<&str> {
        self.volatile.as_deref()
    }

    pub fn opaque(&self) -> Option<&str> {
        self.opaque.as_deref()
    }

    /// `columns` are those that MySQL gives for the statement.
    pub fn finish(self, columns: &[mysql::Column]) -> QueryDef {
        let Self { mut query, volatile, definitions, json_columns, .. } = self;
        let describe = |column: &mysql::Column| {
            let table = TableName::new(column.schema_str(), column.org_table_str());
            // Through a view, a derived table or a UNION, only the name is left to go by.
            let is_direct = query.dependencies.iter().any(|own| own.table == table);
            let name = if column.org_name_ref().is_empty() { column.name_str() } else { column.org_name_str() };
            let is_json = json_columns.iter().any(|(own, json)| *json == name && (*own == table || !is_direct));
            (column.name_str().into_owned(), is_json)
        };
        query.columns = columns.iter().map(describe).collect();
        query.backing.volatility =
            volatile.map(|what| Problem::new(format!("the query uses {what}"), "set max_stale_ms for it"));
        query.backing.ddl_digest = ddl_digest::of_all(definitions.iter());
        query
    }

    /// `depth` counts the views around the statement.
    fn add_select(&mut self, select: Select, database: &str, depth: usize) -> Result<Statement> {
        self.volatile = self.volatile.take().or(select.volatile.clone());
        let stored_function = select.stored_function.clone().or(self.stored_namesake(&select, database)?);
        self.query.calls_stored_function |= stored_function.is_some();
        self.opaque = self.opaque.take().or(stored_function);
        let mut relations = Vec::new();
        for source in &select.sources {
            let name =
                source.name.as_ref().map(|(own, table)| TableName::new(own.as_deref().unwrap_or(database), table));
            if let Some(name) = name.as_ref().filter(|_| !source.may_be_cte) {
                self.check_served(name)?;
            }
            relations.push(match name.map(|name| self.add_name(name, depth)) {
                Some(Err(error)) if source.may_be_cte && error.is_missing_or_denied() => Relation::Unknown,
                relation => relation.unwrap_or(Ok(Relation::Unknown))?,
            });
        }
        for (index, relation) in relations.iter().enumerate() {
            let Relation::Table(table) = relation else { continue };
            let excluded = self.blueprint.tables.policy(&table.name).exclude;
            for column in analysis::used_columns(&select, index, table) {
                if excluded.iter().any(|name| name.to_lowercase() == column.name.to_lowercase()) {
                    let (column, table) = (shown(&column.name), &table.name);
                    return Err(refusal(format!("it reads column {column} of {table}, which the catalog excludes")));
                }
                if matches!(column.key_type(), Some(KeyType::Time { .. }))
                    && select.dated.contains(&column.name.to_lowercase())
                {
                    self.volatile.get_or_insert(format!("the date of the TIME column {}", shown(&column.name)));
                }
                self.volatile = self.volatile.take().or_else(|| column.volatile(&table.columns));
            }
        }
        Ok(Statement { select, relations })
    }

    /// A stored function with the name of one that only some servers have built in.
    fn stored_namesake(&mut self, select: &Select, database: &str) -> Result<Option<String>> {
        if select.built_ins.is_empty() {
            return Ok(None);
        }
        let stored = self.session.records(&format!(
            "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_SCHEMA = {}",
            sql::text(database)
        ))?;
        let called =
            select.built_ins.iter().find(|name| stored.iter().any(|own| own.text(0).eq_ignore_ascii_case(name)));
        Ok(called.map(|name| format!("{name}()")))
    }

    /// The catalog may read tables that `mycache.tables` leaves out.
    fn check_served(&self, name: &TableName) -> Result<()> {
        if self.query.kind == QueryKind::Catalog {
            return Ok(());
        }
        let (scope, name) = self.blueprint.as_stored(name, self.session);
        scope.check(&name)
    }

    pub fn add_declared(&mut self, name: &TableName) -> Result<()> {
        let relation = self.add_name(name.clone(), 1)?;
        self.query.dependencies.extend(relation.as_a_whole("it is listed in depends_on"));
        Ok(())
    }

    fn add_name(&mut self, name: TableName, depth: usize) -> Result<Relation> {
        let name = if self.session.folds_names { name.lowercase() } else { name };
        if name.is_in_system_schema() {
            return Err(refusal(format!("{name} is in a system schema, which is never served")));
        }
        // First, because it waits for DDL that is logged but not finished.
        let definition = foreign_keys::show_create(self.session, &name)?;
        let is_table = types::is_table(&name);
        let facts = self
            .session
            .records(&format!("SELECT TABLE_TYPE, ENGINE FROM information_schema.TABLES WHERE {is_table}"))?;
        let Some(facts) = facts.first() else {
            if depth > 0 && self.query.kind != QueryKind::Catalog && definition.is_none() {
                self.opaque.get_or_insert(format!("a view over {name}, hidden from the account"));
            }
            // A view may read what the account cannot.
            if depth > 0 && definition.is_none() {
                if !self.blueprint.tables.policy(&name).exclude.is_empty() {
                    return Err(refusal(format!("it reads {name}, whose excluded columns the account cannot see")));
                }
                self.query.backing.hidden.get_or_insert(foreign_keys::hidden_table(self.session, &name));
                return Ok(Relation::Unknown);
            }
            return self.session.run(&format!("SELECT 1 FROM {} LIMIT 0", sql::table(&name))).map(|()| {
                self.volatile.get_or_insert(format!("the table {name}, which is not stored"));
                Relation::Unknown
            });
        };
        self.check_served(&name)?;
        if self.query.kind != QueryKind::Catalog {
            let label = self.blueprint.as_stored(&name, self.session).0.label(&name);
            let stem = key::stem(&self.blueprint.prefix, &label);
            self.query.guarded_by.extend(Some(stem).filter(|stem| !self.query.guarded_by.contains(stem)));
        }
        if facts.bytes(0) == b"SEQUENCE" {
            self.volatile.get_or_insert(format!("the sequence {name}"));
        }
        if facts.bytes(0) == b"VIEW" {
            return self.add_view(name, depth);
        }
        if !is_local_engine(&facts.text(1)) {
            self.query.backing.foreign_engine = Some(facts.text(1));
        }
        self.query.backing.merged_into = self.query.backing.merged_into.take().or(definitions::merge_table_over(
            self.session,
            &name,
            &facts.text(1),
        )?);
        let columns = types::columns(self.session, &name)?;
        // A misspelt or renamed column would be served, so the query is not.
        let is_known =
            |excluded: &String| columns.iter().any(|column| column.name.to_lowercase() == excluded.to_lowercase());
        if let Some(unknown) = self.blueprint.tables.policy(&name).exclude.iter().find(|excluded| !is_known(excluded)) {
            return Err(refusal(format!(
                "excluded column {} of {name} does not exist, or cannot be seen",
                shown(unknown)
            )));
        }
        let indexes = unless_refused(definitions::indexes(self.session, &name))?.unwrap_or_default();
        let text = definition.clone().unwrap_or_default();
        let json = columns.iter().filter(|column| column.is_checked_as_json(&text));
        self.json_columns.extend(json.map(|column| (name.clone(), column.name.clone())));
        let Ancestry { cascades, foreign_keys, hidden, definitions, .. } =
            foreign_keys::ancestry(self.session, &name, definition)?;
        self.query.backing.cascades.extend(cascades);
        for key in foreign_keys {
            if !self.query.backing.foreign_keys.contains(&key) {
                self.query.backing.foreign_keys.push(key);
            }
        }
        self.query.backing.hidden = self.query.backing.hidden.take().or(hidden);
        self.query.backing.table_digests.extend(ddl_digest::of_each(&definitions));
        self.definitions.extend(definitions.into_values());
        Ok(Relation::Table(Table { name, columns, indexes, is_versioned: facts.bytes(0) == b"SYSTEM VERSIONED" }))
    }

    fn add_view(&mut self, name: TableName, depth: usize) -> Result<Relation> {
        if depth >= DEEPEST_VIEW {
            return Err(refusal(format!("its views are nested more than {DEEPEST_VIEW} deep")));
        }
        if self.query.views.contains(&name) {
            return Ok(self.views.get(&name).cloned().map_or(Relation::Unknown, Relation::View));
        }
        self.query.views.push(name.clone());
        let sql = format!("SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE {}", types::is_table(&name));
        let definition = self.session.record(&sql)?.text(0);
        let select = match Select::parse(&definition) {
            _ if definition.is_empty() => Err("the account needs the SHOW VIEW grant".into()),
            parsed => parsed,
        };
        self.volatile = self.volatile.take().or_else(|| first_volatile(&definition));
        self.definitions.push(definition);
        match select {
            Ok(select) => {
                let statement = self.add_select(select, &name.database, depth + 1)?;
                // The definition need not show the names that CREATE VIEW gave to the columns.
                let columns = types::columns(self.session, &name)?.into_iter().map(|column| column.name);
                let view = Rc::new((statement, columns.collect()));
                self.views.insert(name, view.clone());
                Ok(Relation::View(view))
            }
            Err(problem) if self.blueprint.tables.excludes_anything() => {
                Err(refusal(format!("view {name} may read an excluded column: {problem}")))
            }
            Err(problem) => {
                self.opaque.get_or_insert(format!("view {name} ({problem})"));
                Ok(Relation::Unknown)
            }
        }
    }
}
