//! A table or a query, for the code that caches both alike.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Backing, Cascade, Column, Find, Key, QueryDef, QueryKind, Shape, TableDef, TableName, fingerprint, result_set, sql,
};
use crate::base::Problem;

/// A definition never changes; DDL or a new catalog replaces it.
#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Table(Arc<TableDef>),
    Query(Arc<QueryDef>),
}

/// What a definition is loaded, refused, counted and saved under. Sorted lists have the queries first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Name {
    Query(String),
    Table(TableName),
    Shape(Shape),
    Find(Find),
}

/// Something that definitions are made from, so that a change to it outdates them.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin<'a> {
    /// A table or a view.
    Table(&'a TableName),
    /// A query in the catalog.
    Query(&'a str),
    Shape(&'a Shape),
    /// All stored functions and procedures. Any of them may call any other.
    Routines,
}

impl Name {
    pub fn as_table(&self) -> Option<&TableName> {
        match self {
            Self::Table(name) => Some(name),
            _ => None,
        }
    }

    pub fn as_origin(&self) -> Origin<'_> {
        match self {
            Self::Table(name) => Origin::Table(name),
            Self::Query(name) => Origin::Query(name),
            Self::Shape(shape) => Origin::Shape(shape),
            Self::Find(find) => Origin::Table(&find.table),
        }
    }
}

impl Definition {
    pub fn as_table(&self) -> Option<&Arc<TableDef>> {
        match self {
            Self::Table(table) => Some(table),
            Self::Query(_) => None,
        }
    }

    pub fn as_query(&self) -> Option<&Arc<QueryDef>> {
        match self {
            Self::Table(_) => None,
            Self::Query(query) => Some(query),
        }
    }

    pub fn shape(&self) -> Option<&Shape> {
        self.as_query()?.shape()
    }

    pub fn name(&self) -> Name {
        match self {
            Self::Table(table) => Name::Table(table.name.clone()),
            Self::Query(query) => match &query.kind {
                QueryKind::Catalog => Name::Query(query.name.clone()),
                QueryKind::Shape(shape) => Name::Shape(shape.clone()),
                QueryKind::Find(plan) => Name::Find(plan.find.clone()),
            },
        }
    }

    /// The name as clients spell it.
    pub fn label(&self) -> &str {
        match self {
            Self::Table(table) => &table.label,
            Self::Query(query) => &query.name,
        }
    }

    /// What the keys of all its entries start with.
    pub fn stem(&self) -> &Key {
        match self {
            Self::Table(table) => &table.stem,
            Self::Query(query) => &query.stem,
        }
    }

    /// The fields of an entry's hash, besides the stamp.
    pub fn fields(&self) -> &[Column] {
        match self {
            Self::Table(table) => &table.columns,
            Self::Query(_) => result_set::fields(),
        }
    }

    /// Overrides the module's `ttl`.
    pub fn ttl(&self) -> Option<Duration> {
        match self {
            Self::Table(table) => table.policy.ttl,
            Self::Query(query) => query.ttl,
        }
    }

    pub fn backing(&self) -> &Backing {
        match self {
            Self::Table(table) => &table.backing,
            Self::Query(query) => &query.backing,
        }
    }

    /// The changes to other tables that drop all of its entries.
    pub fn cascades_to_drop(&self) -> &[Cascade] {
        // A result has interests in the parents of its rows.
        self.as_table().map_or(&[], |table| &table.backing.cascades)
    }

    /// Whether MySQL may find an entry's row under a spelling other than its own.
    pub fn is_collated(&self) -> bool {
        self.as_table().is_some_and(|table| table.is_collated())
    }

    /// Whether a read may share-lock rows, to prove that an announced change has ended.
    pub fn may_lock_rows(&self) -> bool {
        self.as_table().is_some_and(|table| !table.policy.never_locks)
    }

    /// The tables and views whose changes can reach its entries.
    pub fn sources(&self) -> impl Iterator<Item = &TableName> {
        let of_table = self.as_table().into_iter().flat_map(|table| table.sources());
        of_table.chain(self.as_query().into_iter().flat_map(|query| query.sources()))
    }

    /// Whether it is made from something that `has_changed`.
    pub fn is_outdated_by(&self, has_changed: &dyn Fn(Origin) -> bool) -> bool {
        let is_query_outdated = |query: &Arc<QueryDef>| {
            has_changed(query.shape().map_or(Origin::Query(&query.name), Origin::Shape))
                || (query.calls_stored_function && has_changed(Origin::Routines))
        };
        self.sources().map(Origin::Table).any(has_changed) || self.as_query().is_some_and(is_query_outdated)
    }

    /// Why no feed can see all changes to its entries.
    pub fn feed_obstacle(&self) -> Option<Problem> {
        let backing = self.backing();
        if let Some(problem) = &backing.hidden {
            return Some(problem.clone());
        }
        if let Some(name) = &backing.merged_into {
            let what = format!("writes through the MERGE table {name} would go unnoticed");
            return Some(Problem::new(what, "use partitions instead"));
        }
        if let Some(engine) = &backing.foreign_engine {
            let fix = match self {
                Self::Table(table) => sql::convert_to_innodb(&table.name),
                Self::Query(_) => "use InnoDB for the tables that the query reads".into(),
            };
            return Some(Problem::new(
                format!("the rows of a {engine} table can change without any statement on it"),
                fix,
            ));
        }
        backing.volatility.clone()
    }

    /// Entries that another process stored may be served only if its definition had the same fingerprint.
    pub fn fingerprint(&self) -> u64 {
        fingerprint::of(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::KeyType;

    #[test]
    fn a_definition_is_outdated_only_by_what_it_is_made_from() {
        let table = TableDef::sample("t", KeyType::Year);
        let (own, other) = (table.name.clone(), TableName::new("app", "u"));
        let origins = [Origin::Table(&own), Origin::Table(&other), Origin::Query("t"), Origin::Routines];
        let outdating = |def: Definition| origins.map(|changed| def.is_outdated_by(&|origin| origin == changed));
        let query = QueryDef::sample("t", &table);
        let calling = QueryDef { calls_stored_function: true, ..query.clone() };
        assert_eq!(outdating(Definition::Table(table.into())), [true, false, false, false]);
        assert_eq!(outdating(Definition::Query(query.into())), [true, false, true, false]);
        assert_eq!(outdating(Definition::Query(calling.into())), [true, false, true, true]);
    }
}
