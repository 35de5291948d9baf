//! Finds the rows of other tables whose deletion or change of key a foreign key would carry into a result.
//!
//! MySQL does not log the rows that a cascade changes. So a result also depends on the parents of the rows that matter
//! to it, on their parents in turn, and on the parents whose new key would bring a row in.

use std::collections::BTreeSet;

use super::lookup::{Found, Lookups, MOST_ROWS, look_up};
use super::{Arguments, RowSet};
use crate::base::error::Result;
use crate::mysql::Session;
use crate::schema::{Comparand, Comparison, Filter, ForeignKey, Reach, Term, TestedColumn};

/// After this many sets of parents, any further parent counts.
const MOST_STEPS: usize = 300;
/// More composite keys than this are listed column by column, which lets their parts combine freely.
const MOST_TUPLES: usize = 64;

#[derive(Default)]
pub struct Ancestors<'a> {
    /// Every set of parents that has been found.
    found: Vec<(Reach<'a>, Filter)>,
}

/// The columns to read of the rows that pass, so as to know their parents.
pub fn columns_to_read(reach: &Reach, filter: &Filter) -> Vec<TestedColumn> {
    let readable = reach.keys().iter().filter(|key| key.columns.iter().all(|column| column.is_readable));
    let columns = readable.filter_map(|key| Some(key.pairs()?.into_iter().map(|(own, _)| own).collect::<Vec<_>>()));
    columns.filter(|own| own.iter().any(|column| filter.listed_values(column).is_none())).flatten().collect()
}

/// The parents of the rows that were found.
fn parents(key: &ForeignKey, found: &Found) -> Option<Filter> {
    let pairs = key.pairs()?;
    let tuples = found.tuples(&pairs.iter().map(|(own, _)| own).collect::<Vec<_>>())?;
    let tuples: Vec<_> = tuples.into_iter().collect();
    let among = |tuples: &[Vec<Vec<u8>>]| {
        let terms = pairs.iter().enumerate().map(|(index, (_, referenced))| {
            let values: BTreeSet<_> = tuples.iter().map(|tuple| tuple[index].clone()).collect();
            Term::Compare(referenced.clone(), Comparison::OneOf(values.into_iter().map(Comparand::Stored).collect()))
        });
        terms.collect()
    };
    // Keys that differ only in their last column can share an alternative.
    let groups: Vec<_> = tuples.chunk_by(|one, other| one[..one.len() - 1] == other[..other.len() - 1]).collect();
    let alternatives =
        if groups.len() <= MOST_TUPLES { groups.into_iter().map(among).collect() } else { vec![among(&tuples)] };
    Some(Filter { alternatives })
}

impl<'a> Ancestors<'a> {
    /// Adds the parents of the rows that pass the filter. `found` are those rows, if they have been read.
    pub fn add_parents(&mut self, reach: &Reach<'a>, filter: &Filter, found: Option<&Found>) {
        for &key in reach.keys() {
            let holding = if filter.terms().any(|term| key.may_clear_for(term)) {
                Filter::everything()
            } else {
                found.and_then(|found| parents(key, found)).unwrap_or_else(|| key.parents_of(filter))
            };
            self.add(reach.parent(key), holding);
            for terms in &filter.alternatives {
                if let Some(parent) = reach.rekeyed_parent(key, terms) {
                    self.add(parent, key.parents_of(&Filter::all_of(terms.clone())));
                }
            }
        }
    }

    fn add(&mut self, reach: Reach<'a>, filter: Filter) {
        let is_broad =
            filter.passes_everything() || (self.found.len() >= MOST_STEPS && !filter.alternatives.is_empty());
        let filter = if is_broad { Filter::everything() } else { filter };
        let covers =
            |(own, rows): &(Reach<'a>, Filter)| own.covers(&reach) && (*rows == filter || rows.passes_everything());
        if !filter.alternatives.is_empty() && !self.found.iter().any(covers) {
            self.found.push((reach, filter));
        }
    }

    /// Follows the parents up to the tables that have none, and gives them all.
    pub fn finish(
        mut self,
        session: &mut Session,
        lookups: &mut Lookups,
        arguments: &Arguments,
    ) -> Result<Vec<RowSet>> {
        let mut sets = Vec::new();
        while let Some((reach, filter)) = self.found.get(sets.len()).cloned() {
            let columns = columns_to_read(&reach, &filter);
            let is_cheap = filter.always_has(|term| matches!(term, Term::Compare(_, how) if how.is_equality()));
            let found = if is_cheap && !columns.is_empty() {
                look_up((session, lookups), arguments, (reach.table(), &filter), &columns, MOST_ROWS)?
            } else {
                None
            };
            self.add_parents(&reach, &filter, found.as_ref());
            sets.push(RowSet::new(&reach, filter, found));
        }
        Ok(sets)
    }
}
