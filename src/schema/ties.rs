//! The constraints that tie a table's rows to other rows. They say what a write locks, and which writes it must follow.

use super::{Action, Change, Field, TableName, Value, Write};

/// Column names are in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ties {
    pub has_primary_key: bool,
    /// Other than the index by which rows are named.
    pub unique_keys: Vec<UniqueKey>,
    pub references: Vec<Reference>,
    /// The foreign keys of its parents, of theirs, and so on.
    pub higher_references: Vec<Reference>,
    /// Set if the account may not see its foreign keys, so that it may refer to any table.
    pub is_hidden: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UniqueKey {
    pub index: String,
    pub columns: Vec<String>,
    /// Whether it holds only the start of a column.
    pub has_prefix: bool,
    /// Whether it has a part that an update can change without naming it.
    pub is_computed: bool,
}

/// A foreign key, whatever its actions.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub referenced: Vec<String>,
}

/// What a write puts into some columns.
pub enum Assigned<'a> {
    /// It leaves them alone, or makes one NULL, which no constraint compares.
    Nothing,
    Values(Vec<&'a Value>),
    Unknown,
}

fn is_named(field: &Field, column: &str) -> bool {
    field.0.chars().flat_map(char::to_lowercase).eq(column.chars())
}

impl Write {
    /// Whether it is an update that names one of the columns.
    pub fn changes_any(&self, columns: &[String]) -> bool {
        let Action::Update(changes, _) = &self.action else { return false };
        changes.iter().any(|change| columns.iter().any(|column| is_named(change.field(), column)))
    }

    /// What the columns hold afterwards, if it changes them or may create their row. For a delete, what they held.
    pub fn assigned(&self, columns: &[String]) -> Assigned<'_> {
        let given: Vec<&Field> = match &self.action {
            Action::Insert(fields) => fields.iter().collect(),
            Action::Update(..) if !self.may_create() && !self.changes_any(columns) => return Assigned::Nothing,
            Action::Update(changes, _) => {
                let set = changes.iter().filter(|change| matches!(change, Change::Set(_))).map(Change::field);
                self.id.iter().chain(set).collect()
            }
            Action::Delete => self.id.iter().collect(),
        };
        let value_of = |column: &String| given.iter().find(|field| is_named(field, column)).map(|field| &field.1);
        if columns.iter().any(|column| value_of(column) == Some(&Value::Null)) {
            return Assigned::Nothing;
        }
        columns.iter().map(value_of).collect::<Option<_>>().map_or(Assigned::Unknown, Assigned::Values)
    }
}

impl Ties {
    /// For a table of which nothing is known.
    pub fn hidden() -> Self {
        Self { is_hidden: true, ..Self::default() }
    }

    /// Whether the write, given that its row exists, is an update that no constraint relates to another row.
    pub fn is_plain(&self, write: &Write) -> bool {
        matches!(write.action, Action::Update(..))
            && !self.is_hidden
            && !self.unique_keys.iter().any(|key| key.is_computed || write.changes_any(&key.columns))
            && !self.references.iter().any(|reference| write.changes_any(&reference.columns))
    }

    /// Its foreign keys, and those of its ancestors.
    pub fn ancestry(&self) -> impl Iterator<Item = &Reference> {
        self.references.iter().chain(&self.higher_references)
    }

    pub fn descends_from(&self, table: &TableName) -> bool {
        self.is_hidden || self.ancestry().any(|reference| reference.parent == *table)
    }

    /// Whether the write deletes or renames a row that this table's rows may descend from.
    pub fn is_uprooted_by(&self, write: &Write) -> bool {
        if write.action == Action::Delete {
            return self.descends_from(&write.table);
        }
        self.ancestry().any(|reference| reference.parent == write.table && write.changes_any(&reference.referenced))
    }

    /// Whether the order of writes to different rows of the table can matter. `own` is its name.
    pub fn orders_rows(&self, own: &TableName) -> bool {
        !self.unique_keys.is_empty() || self.descends_from(own)
    }
}
