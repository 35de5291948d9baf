//! Chooses for each table the join by which a miss finds the rows that matter in it.
//!
//! A chain of joins starts at a table whose own conditions are likely to pick few rows, as MySQL's plan does.

use super::facts::Fact;
use super::names::Read;
use crate::schema::{Comparison, Filter, PageOrder, Term};

/// How a table's own conditions find its rows, with the way that is likely to read the fewest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    UniqueKey,
    IndexedSpan,
    IndexedId,
    IndexedValue,
    IndexedHalf,
    Unindexed,
    IndexedConstant,
    Scan,
}

/// `paged` is the column on which a full page will bound the rows.
fn access(read: &Read, terms: &[Term], paged: Option<&String>) -> Access {
    let indexes = || read.table.indexes.iter();
    let has = |name: &String, is_wanted: fn(&Comparison) -> bool| {
        terms.iter().any(|term| matches!(term, Term::Compare(own, how) if own.name == *name && is_wanted(how)))
    };
    let is_indexed = |name: &String| indexes().any(|index| index.columns[0] == *name);
    let has_start = |name| has(name, |how| matches!(how, Comparison::Above { .. } | Comparison::Between(..)));
    let has_end = |name| has(name, |how| matches!(how, Comparison::Below { .. } | Comparison::Between(..)));
    if indexes().any(|index| index.is_unique && index.columns.iter().all(|name| has(name, Comparison::is_equality))) {
        return Access::UniqueKey;
    }
    let by_term = terms.iter().filter_map(|term| {
        let Term::Compare(subject, comparison) = term else { return None };
        let name = &subject.name;
        Some(match (is_indexed(name), comparison.is_constant()) {
            (_, _) if matches!(comparison, Comparison::NoneOf(_)) => Access::Scan,
            (true, _) if has_start(name) && has_end(name) => Access::IndexedSpan,
            (true, false) if comparison.is_equality() && subject.is_selective => Access::IndexedId,
            (true, false) if comparison.is_equality() => Access::IndexedValue,
            (true, false) => Access::IndexedHalf,
            (true, true) => Access::IndexedConstant,
            (false, false) => Access::Unindexed,
            (false, true) => Access::Scan,
        })
    });
    let by_page = paged.map(|name| if is_indexed(name) { Access::IndexedHalf } else { Access::IndexedConstant });
    by_term.chain(by_page).min().unwrap_or(Access::Scan)
}

/// Gives each read its filter, and says whether the rows that pass may be looked up.
pub fn choose(reads: &[Read], facts: &Fact, order: Option<&PageOrder>) -> Vec<(Filter, bool)> {
    let all = 0..reads.len();
    let mut chosen: Vec<(Filter, bool)> = all.clone().map(|read| (facts.filter_for(read, None), false)).collect();
    let access_of = |read: usize| {
        let paged = order.and_then(|order| order.columns.iter().find(|(own, _)| *own == read));
        let each = chosen[read].0.alternatives.iter();
        each.map(|terms| access(&reads[read], terms, paged.map(|(_, subject)| &subject.name))).max()
    };
    let accesses: Vec<Access> = all.clone().map(|read| access_of(read).unwrap_or(Access::Scan)).collect();
    // NOT IN adds the rows with NULL to those that it joins.
    let is_narrow = |term: &Term| term.tells_results_apart() || matches!(term, Term::Compare(_, Comparison::Null));
    let mut joins: Vec<(usize, usize, Filter)> = Vec::new();
    for read in all.clone() {
        let filters = facts.parents_of(read).into_iter().map(|own| (read, own, facts.filter_for(read, Some(own))));
        joins.extend(
            filters.filter(|(.., filter)| {
                filter.terms().any(|term| term.parent().is_some()) && filter.always_has(is_narrow)
            }),
        );
    }
    loop {
        let is_chosen = |read: usize| chosen[read].1;
        // A join is taken where there is one, because the table then keeps its own conditions as well.
        let ready = joins.iter().filter(|(read, parent, _)| !is_chosen(*read) && is_chosen(*parent));
        if let Some((read, _, filter)) = ready.min_by_key(|(read, ..)| accesses[*read]) {
            chosen[*read] = (filter.clone(), true);
            continue;
        }
        // A query of one table scans it too.
        let starts =
            all.clone().filter(|&read| !is_chosen(read) && (accesses[read] < Access::Scan || reads.len() == 1));
        // A table that no join can reach loses nothing by being a start.
        let Some(start) = starts.min_by_key(|&read| (joins.iter().any(|(own, ..)| *own == read), accesses[read]))
        else {
            return chosen;
        };
        chosen[start].1 = true;
    }
}
