//! A read of a table's rows by the leading columns of an index, as `MYCACHE.FIND` makes it.

use serde::{Deserialize, Serialize};

use super::{Facet, Key, TableName, key};

/// What a client asks for, apart from the values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Find {
    pub table: TableName,
    pub columns: Vec<String>,
}

/// How MySQL is asked for it.
#[derive(Clone, Debug, PartialEq)]
pub struct FindPlan {
    pub find: Find,
    /// The table's columns, as SQL.
    pub selected: String,
    pub index: String,
    /// The ORDER BY list that puts the rows of each value in the order of their keys.
    pub order: String,
    /// Whether no two rows have the same values.
    pub is_unique: bool,
    /// For each column that is matched, its place among the selected ones and how its values compare. `None` if a row
    /// does not show which value it has, as with a FLOAT, which is printed rounded.
    pub facets: Option<Vec<(usize, Facet)>>,
}

impl FindPlan {
    /// A limit is one more part of the result's key, after the values.
    pub fn add_limit(&self, key: &mut Key, limit: u64) {
        if !self.is_unique {
            key::push_part(key, self.find.columns.len(), itoa::Buffer::new().format(limit).as_bytes());
        }
    }

    pub fn limit_in(&self, key: &[u8]) -> Option<u64> {
        str::from_utf8(&key::parts(key).nth(self.find.columns.len())?).ok()?.parse().ok()
    }
}
