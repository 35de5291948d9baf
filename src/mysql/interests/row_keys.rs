//! Narrows a result's interest in updates to the keys of the rows that pass its filter.
//!
//! A logged `UPDATE ... WHERE id = 5` does not show the row's other columns. Unless it assigns one that the filter tests,
//! it cannot bring the row into a result, so it concerns only the results that had the row already.

use super::RowSet;
use crate::schema::{ChangeKinds, Comparison, Dependency, Filter, Term, TestedColumn};

/// The key to read of the rows that pass `filter`. `None` if the filter tests it anyway.
pub(super) fn column_to_read<'a>(dependency: &'a Dependency, filter: &Filter) -> Option<&'a TestedColumn> {
    let key = dependency.row_key.as_ref()?;
    let lists_key = |term: &Term| matches!(term, Term::Compare(own, how) if own == key && how.is_equality());
    (!filter.always_has(lists_key)).then_some(key)
}

/// Leaves `set` with the changes by which a row can come or go, and returns a set for the other updates.
pub(super) fn split_off(set: &mut RowSet, key: &TestedColumn) -> Option<RowSet> {
    let keys = set.found.as_ref()?.values(key)?;
    let tested = set.filter.terms().flat_map(Term::ordinals).copied().chain([key.facet.ordinal]);
    let moves = ChangeKinds::update_of(tested).with(ChangeKinds::INSERT).with(ChangeKinds::DELETE);
    let others = set.kinds.without(moves);
    set.kinds = set.kinds.without(others);
    (!keys.is_empty() && others != ChangeKinds::NONE).then(|| {
        let listed = Filter::all_of(vec![Term::Compare(key.clone(), Comparison::OneOf(keys))]);
        RowSet { table: set.table, kinds: others, filter: set.filter.clone().and(&listed), found: None }
    })
}
