//! How a query reads one table, as far as that is known before its parameters are.

use super::{ChangeKinds, Comparand, Filter, TableName, Term, TestedColumn};

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub table: TableName,
    /// The ordinals of the columns that the query uses. `None` stands for all.
    pub used: Option<Vec<usize>>,
    pub is_decodable: bool,
    /// Only the rows that pass can matter. Its terms are joined to one other dependency at most, and never in a circle.
    pub filter: Filter,
    /// Whether reading the rows that pass is likely to cost no more than the query does.
    pub may_be_looked_up: bool,
    /// The table's key, if that is one integer column.
    pub row_key: Option<TestedColumn>,
    /// Which rows matter, in words for STATUS.
    pub explanation: String,
}

/// The LIMIT of a query that has one row in its result for each that passes its conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub count: Comparand,
    pub offset: Option<Comparand>,
    /// `None` without ORDER BY.
    pub order: Option<PageOrder>,
}

/// The column that ORDER BY starts with. The query's template selects it once more, after the query's own columns.
#[derive(Clone, Debug, PartialEq)]
pub struct PageOrder {
    /// That column, and then those that are joined to it. Each has the index of its dependency.
    pub columns: Vec<(usize, TestedColumn)>,
    pub is_descending: bool,
    pub is_nullable: bool,
}

impl Dependency {
    pub fn kinds(&self) -> ChangeKinds {
        let updates = self.used.clone().map_or(ChangeKinds::ANY_UPDATE, ChangeKinds::update_of);
        updates.with(ChangeKinds::INSERT).with(ChangeKinds::DELETE)
    }

    /// The index of the dependency that it is joined to.
    pub fn parent(&self) -> Option<usize> {
        self.filter.terms().find_map(Term::parent)
    }
}
