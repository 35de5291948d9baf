//! The tables and views behind a statement's names, and the columns that it uses of them.

use std::rc::Rc;

use crate::mysql::definitions::Index;
use crate::mysql::types::ColumnInfo;
use crate::schema::{Dependency, Filter, KeyType, TableName, TestedColumn};
use crate::select::{Select, may_be_taken_for};

pub struct Table {
    pub name: TableName,
    pub columns: Vec<ColumnInfo>,
    /// MariaDB logs a delete from such a table as an update of a hidden column.
    pub is_versioned: bool,
    pub indexes: Vec<Index>,
}

/// What a name in a FROM clause stands for.
pub enum Relation {
    Table(Table),
    /// With the names of its columns.
    View(Rc<(Statement, Vec<String>)>),
    Unknown,
}

/// A query or a view's definition.
pub struct Statement {
    pub select: Select,
    /// One for each of its sources.
    pub relations: Vec<Relation>,
}

impl Table {
    pub fn integer_key(&self) -> Option<TestedColumn> {
        let [name] = &self.indexes.first().filter(|index| index.identifies_rows)?.columns[..] else { return None };
        let column = self.columns.iter().find(|column| column.name == *name && column.generation.is_empty())?;
        let facet = column.facet().filter(|facet| matches!(facet.kind, KeyType::Integer { .. }))?;
        Some(TestedColumn { name: name.clone(), facet, is_recollated: false, is_selective: true })
    }

    pub fn as_a_whole(&self, used: Option<Vec<usize>>, why: &str) -> Dependency {
        Dependency {
            table: self.name.clone(),
            used,
            is_decodable: self.columns.iter().all(ColumnInfo::is_decodable),
            filter: Filter::everything(),
            may_be_looked_up: false,
            row_key: None,
            explanation: format!("whole table: {why}"),
        }
    }
}

impl Relation {
    /// A dependency on all of each table behind it.
    pub fn as_a_whole(&self, why: &str) -> Vec<Dependency> {
        let (mut open, mut views, mut found) = (vec![self], Vec::new(), Vec::new());
        while let Some(relation) = open.pop() {
            match relation {
                Self::Table(table) => found.push(table.as_a_whole(None, why)),
                Self::View(view) if !views.contains(&Rc::as_ptr(view)) => {
                    views.push(Rc::as_ptr(view));
                    open.extend(view.0.relations.iter().rev());
                }
                _ => {}
            }
        }
        found
    }
}

/// The columns of the source at `index` that the statement may use.
pub fn used_columns<'a>(select: &Select, index: usize, table: &'a Table) -> Vec<&'a ColumnInfo> {
    let source = &select.sources[index];
    let alias = source.alias.to_lowercase();
    let is_mentioned = |name: &str| {
        select.mentions.iter().any(|(qualifier, word)| {
            let names_another = || table.columns.iter().any(|column| column.name.to_lowercase() == *word);
            (word == name || (may_be_taken_for(word, name) && !names_another()))
                && qualifier.as_ref().is_none_or(|own| may_be_taken_for(own, &alias))
        })
    };
    let uses_all = source.has_wildcard || is_mentioned("_rowid");
    table.columns.iter().filter(|column| uses_all || is_mentioned(&column.name.to_lowercase())).collect()
}

/// The ordinals of the columns whose change can alter the result, named or not. `None` if any can. `is_limited`
/// says that the statement, or one that reads it as a view, has a limit.
pub(super) fn columns_that_matter(
    select: &Select,
    index: usize,
    table: &Table,
    is_limited: bool,
) -> Option<Vec<usize>> {
    let used = used_columns(select, index, table);
    // An index decides the order of the rows where ORDER BY does not, and with that which of them a limit keeps.
    let orders = |(place, index): &(usize, &Index)| {
        let is_clustered = *place == 0 && index.identifies_rows;
        let is_usable = used.iter().any(|column| column.name == index.columns[0]);
        is_clustered || (is_limited && is_usable) || select.has_word(&index.name.to_lowercase())
    };
    let ordering: Vec<&String> =
        table.indexes.iter().enumerate().filter(orders).flat_map(|(_, own)| &own.columns).collect();
    let all = || used.iter().copied().chain(table.columns.iter().filter(|column| ordering.contains(&&column.name)));
    // The log need not show that a generated column has changed.
    let is_known = !table.is_versioned
        && !select.sources[index].picks_partitions
        && all().all(|column| column.generation.is_empty());
    is_known.then(|| all().map(|column| column.ordinal).collect())
}
