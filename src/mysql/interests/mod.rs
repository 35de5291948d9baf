//! Finds, on a miss, the interests of a query's result: which changed rows can affect it.
//!
//! Where a table is joined to another or has foreign keys that cascade, one more SELECT reads those columns of the rows
//! that pass its filter. That SELECT need not see the same snapshot as the query. If one of its rows comes, goes or
//! changes in between, that touches the table's own interest, and the result is not stored.

mod arguments;
mod cascades;
mod lookup;
mod page;
mod row_keys;
mod row_tests;

pub use self::arguments::Arguments;
use self::cascades::Ancestors;
use self::lookup::{Found, Lookups, MOST_ROWS, look_up};
pub use self::page::Ending;
use self::page::FullPage;
use super::{Points, Session};
use crate::base::error::Result;
use crate::schema::{
    ChangeKinds, Comparand, Comparison, Filter, Interest, QueryDef, Reach, TableTag, Term, TestedColumn,
};

/// Lookups that lie deeper than this go out one by one.
const MOST_SHARED_ROUNDS: usize = 8;

/// Rows of one table whose changes matter to this result.
struct RowSet {
    table: TableTag,
    kinds: ChangeKinds,
    /// Has values in place of its joins.
    filter: Filter,
    found: Option<Found>,
}

impl RowSet {
    fn new(reach: &Reach, filter: Filter, found: Option<Found>) -> Self {
        let kinds = if found.is_some() { reach.kinds_with_parents() } else { reach.kinds() };
        Self { table: TableTag::of(reach.table()), kinds, filter, found }
    }

    /// The values that `subject` can have where it equals these rows' `column`.
    fn joined_values(&self, subject: &TestedColumn, column: &TestedColumn) -> Option<Vec<Comparand>> {
        self.found.as_ref().and_then(|found| found.values(column)).or_else(|| given(&self.filter, subject, column))
    }
}

/// The same without asking MySQL, if the filter lists the column's values.
fn given(filter: &Filter, subject: &TestedColumn, column: &TestedColumn) -> Option<Vec<Comparand>> {
    filter.listed_values(column).filter(|_| subject.compares_like(column) && !subject.is_recollated)
}

/// The filter with the parent's values in place of its joins. `None` if some are not known.
fn with_values(filter: &Filter, parent: &RowSet) -> Option<Filter> {
    let mut alternatives = filter.alternatives.clone();
    for term in alternatives.iter_mut().flatten() {
        if let Term::Joined { subject, column, .. } = term {
            *term = Term::Compare(subject.clone(), Comparison::OneOf(parent.joined_values(subject, column)?));
        }
    }
    let is_impossible = |term: &Term| matches!(term, Term::Compare(_, Comparison::OneOf(values)) if values.is_empty());
    alternatives.retain(|terms| !terms.iter().any(is_impossible));
    Some(Filter { alternatives })
}

/// The columns to read of a dependency's rows, for the sake of those that are joined to it.
fn joined_columns(query: &QueryDef, index: usize, filter: &Filter) -> Vec<TestedColumn> {
    let terms = query.dependencies.iter().flat_map(|own| own.filter.terms());
    let columns = terms.filter_map(|term| match term {
        Term::Joined { subject, parent, column } if *parent == index => {
            // Further terms may leave out a listed value, and with it all the rows that are joined to that.
            let is_bare = filter.alternatives.iter().all(|terms| terms.len() == 1);
            (!is_bare || given(filter, subject, column).is_none()).then(|| column.clone())
        }
        _ => None,
    });
    columns.collect()
}

/// The interests of each result. The lookups of several go out together, and then each starts again with their answers.
pub fn find_all(
    session: &mut Session,
    points: &Points,
    query: &QueryDef,
    results: &[(&Arguments, &Ending)],
    wants_row_keys: bool,
) -> Result<Vec<Vec<Interest>>> {
    let (mut all, mut lookups) = (vec![Vec::new(); results.len()], Lookups::default());
    let (mut open, mut rounds) = (Vec::from_iter(0..results.len()), 0);
    while !open.is_empty() {
        if open.len() > 1 && rounds < MOST_SHARED_ROUNDS {
            lookups.start_noting();
        }
        for index in std::mem::take(&mut open) {
            match find(session, &mut lookups, points, query, results[index], wants_row_keys) {
                Err(error) if error.is_unread() => open.push(index),
                outcome => all[index] = outcome?,
            }
        }
        lookups.run_noted(session)?;
        rounds += 1;
    }
    Ok(all)
}

/// The keys of the rows that pass are read wherever a SELECT is needed anyway, and with `wants_row_keys` everywhere.
fn find(
    session: &mut Session,
    lookups: &mut Lookups,
    points: &Points,
    query: &QueryDef,
    (arguments, ending): (&Arguments, &Ending),
    wants_row_keys: bool,
) -> Result<Vec<Interest>> {
    let page = query.page.as_ref().map(|page| FullPage::of(session, points, arguments, page, ending));
    let page = page.transpose()?.flatten();
    let most_rows = page.as_ref().and_then(FullPage::most_rows_to_look_up).unwrap_or(MOST_ROWS);
    let mut order: Vec<usize> = (0..query.dependencies.len()).collect();
    order.sort_by_key(|&index| std::iter::successors(Some(index), |&own| query.dependencies[own].parent()).count());
    let mut all: Vec<Option<RowSet>> = order.iter().map(|_| None).collect();
    let (mut ancestors, mut by_key) = (Ancestors::default(), Vec::new());
    for index in order {
        let dependency = &query.dependencies[index];
        let reach = query.reach(dependency);
        let bound = arguments.bind(&dependency.filter);
        let filter = match dependency.parent().and_then(|parent| all[parent].as_ref()) {
            Some(parent) => with_values(&bound, parent),
            None => Some(bound.clone()),
        };
        let may_be_looked_up = dependency.may_be_looked_up && filter.is_some();
        let mut filter = filter.unwrap_or_else(|| bound.without_joins());
        if let Some(page) = &page {
            filter = page.narrow(index, filter);
        }
        let mut columns = joined_columns(query, index, &filter);
        columns.extend(cascades::columns_to_read(&reach, &filter));
        let row_key = row_keys::column_to_read(dependency, &filter).filter(|_| wants_row_keys || !columns.is_empty());
        columns.extend(row_key.cloned());
        columns.sort_by_key(|column| column.facet.ordinal);
        columns.dedup_by_key(|column| column.facet.ordinal);
        let found = if may_be_looked_up && !columns.is_empty() && !filter.passes_everything() {
            look_up((session, lookups), arguments, (&dependency.table, &filter), &columns, most_rows)?
        } else {
            None
        };
        ancestors.add_parents(&reach, &filter, found.as_ref());
        let set = all[index].insert(RowSet::new(&reach, filter, found));
        by_key.extend(row_key.and_then(|key| row_keys::split_off(set, key)));
    }
    let sets: Vec<RowSet> =
        all.into_iter().flatten().chain(by_key).chain(ancestors.finish(session, lookups, arguments)?).collect();
    row_tests::interests(session, points, arguments, &sets)
}
