//! The vocabulary that every layer shares: names, definitions of tables and queries, keys and rows.

mod backing;
mod certainty;
mod collation;
mod column_rule;
mod definition;
mod dependency;
mod engines;
mod facet;
mod filter;
mod find;
mod fingerprint;
mod foreign_key;
mod given;
mod grid;
mod hash_slot;
mod interest;
pub mod json;
pub mod key;
mod key_type;
mod lineage;
mod name;
mod note;
mod policy;
mod query;
mod reach;
pub mod result_set;
mod row;
mod shape;
mod slots;
mod spelling;
pub mod sql;
mod table;
pub mod temporal;
mod ties;
mod value_type;
mod write;

pub use backing::{Backing, Cascade, Cause};
pub use collation::Collation;
pub use column_rule::{ColumnRule, Omitted};
pub use definition::{Definition, Name, Origin};
pub use dependency::{Dependency, Page, PageOrder};
pub use engines::{engines_that_write_only_own_table, is_local_engine, is_transactional};
pub use facet::{COUNTED_WEIGHTS, Casing, Facet, FacetId, Point, point_of_weights};
pub use filter::{Comparand, Comparison, Filter, Term, TestedColumn, cased};
pub use find::{Find, FindPlan};
pub use foreign_key::{ForeignKey, LinkedColumn, Reaction};
pub use given::{Given, GivenKind};
pub use grid::Grid;
pub use hash_slot::{SLOTS, slot};
pub use interest::{Accepted, Cell, ChangeKinds, ChangedRow, ChangedRows, Interest, TableTag, Test, Watched};
pub use key::Key;
pub use key_type::{KeyType, TextType};
pub use lineage::{Ancestor, Hop, Limits, Lineage};
pub use name::{Scope, TableName};
pub use note::{Note, Notes};
pub use policy::{FeedMode, IdOwner, OnChange, Policy, WriteMode};
pub use query::{QueryDef, QueryKind, Template};
pub use reach::Reach;
pub use row::Row;
pub use shape::Shape;
pub use slots::{Slots, has_own_slot, tag_of};
pub use spelling::Spelling;
pub use table::{Column, JsonForm, KeyColumn, STAMP_FIELD, TableDef};
pub use ties::{Assigned, Reference, Ties, UniqueKey};
pub use value_type::ValueType;
pub use write::{Action, Change, Field, IfMissing, Value, Write};

/// One load of a table's or a query's definition. A table that is loaded again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub u64);

/// A transaction's place in the binlog. Later transactions have greater marks.
///
/// A mark also serves as a watermark: every transaction at or below it is visible to new reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);
