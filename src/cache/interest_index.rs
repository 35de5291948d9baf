//! Finds the stored results that changed rows touch, whichever queries they belong to.
//!
//! Each interest is listed under one of its tests, on the shelf for that test's table, facet and shape. A row is looked
//! up once on each of its table's shelves, so its cost does not grow with the number of queries.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

use super::result_index::StoredResult;
use crate::base::{HashSet, Hasher};
use crate::schema::{
    Accepted, Cell, ChangeKinds, ChangedRow, ChangedRows, FacetId, Interest, Point, TableId, TableTag,
};

/// What one change may cost the main thread on one shelf, in comparisons of a row with a listing, and in results found.
const MOST_COMPARISONS: usize = 200_000;
const MOST_TOUCHED: usize = 20_000;
/// Removing a listing whose result has gone counts as this many comparisons.
const COST_OF_REMOVAL: usize = 3;
const TABLES_PRUNED_AT_ONCE: usize = 64;
const ADDED_PER_CHECK: usize = 32;

/// How a shelf's listings are keyed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    /// By a point with this many low bits cut off. A range lies in at most two such blocks, and one value has none cut.
    Block(u32),
    /// By the one end of a range.
    AtLeast,
    AtMost,
}

/// `None` is for the interests with no test to be listed under.
type ShelfName = Option<(FacetId, Shape)>;

#[derive(Default)]
pub struct Shelf {
    /// The number only tells listings under the same point apart.
    listings: BTreeMap<(Point, u64), Listing>,
    /// All the kinds that its listings have had.
    kinds: ChangeKinds,
    /// All the queries that it has had listings of.
    queries: HashSet<TableId>,
    /// The last listing that was checked for still having a result.
    checked: (Point, u64),
    /// How many listings have been added since `keep_pace` last checked some.
    unchecked: usize,
}

struct Listing {
    kinds: ChangeKinds,
    query: TableId,
    result: Weak<StoredResult>,
    interest: u32,
}

/// A result that has to go.
pub struct Touched {
    pub query: TableId,
    pub result: Arc<StoredResult>,
    /// Set if that is only because a value is unknown.
    pub is_guess: bool,
}

/// What a change has taken out of the index.
#[derive(Default)]
pub struct Taken {
    /// A result may be given more than once.
    pub touched: Vec<Touched>,
    /// Whole shelves that would have taken too long to search, each with whether that was for an unknown value.
    pub shelves: Vec<(Shelf, bool)>,
}

#[derive(Default)]
pub struct InterestIndex {
    tables: IndexMap<TableTag, BTreeMap<ShelfName, Shelf>, Hasher>,
    /// The place in `tables` at which `prune` goes on.
    next_to_prune: usize,
    last_number: u64,
}

/// The shelf for an interest, and the points under which it is listed there.
fn place(interest: &Interest) -> (ShelfName, SmallVec<[Point; 2]>) {
    let listed = interest.tests.iter().find_map(|test| {
        let (shape, points) = match test.accepted {
            Accepted::OneOf(ref points) => (Shape::Block(0), points[..].into()),
            Accepted::Between(low, Point::MAX) => (Shape::AtLeast, smallvec![low]),
            Accepted::Between(Point::MIN, high) => (Shape::AtMost, smallvec![high]),
            Accepted::Between(low, high) => {
                // Every other size is left out, which halves the number of shelves.
                let bits = (Point::BITS - high.abs_diff(low).leading_zeros()).next_multiple_of(2).min(Point::BITS - 1);
                (Shape::Block(bits), (low >> bits..=high >> bits).collect())
            }
            Accepted::NoneOf(_) | Accepted::Null => return None,
        };
        Some((Some((test.facet, shape)), points))
    });
    listed.unwrap_or((None, smallvec![0]))
}

impl InterestIndex {
    pub fn insert(&mut self, query: TableId, result: &Arc<StoredResult>) {
        for (index, interest) in result.interests.iter().enumerate() {
            let (name, points) = place(interest);
            let shelf = self.tables.entry(interest.table).or_default().entry(name).or_default();
            shelf.keep_pace(points.len());
            shelf.kinds = shelf.kinds.with(interest.kinds);
            shelf.queries.insert(query);
            for point in points {
                self.last_number += 1;
                let listing =
                    Listing { kinds: interest.kinds, query, result: Arc::downgrade(result), interest: index as u32 };
                shelf.listings.insert((point, self.last_number), listing);
            }
        }
    }

    /// Takes out the listings that the rows touch.
    pub fn take_touched(&mut self, changed: &ChangedRows) -> Taken {
        let (mut taken, all_kinds) = (Taken::default(), changed.kinds());
        let shelves = self.tables.get_mut(&changed.table).into_iter().flatten();
        for (name, shelf) in shelves.filter(|(_, shelf)| shelf.kinds.overlaps(all_kinds)) {
            let mut search = Search { shelf, changed, touched: Vec::new(), comparisons: 0 };
            match search.run(*name) {
                Ok(()) => taken.touched.append(&mut search.touched),
                Err(TooLong { is_guess }) => taken.shelves.push((std::mem::take(shelf), is_guess)),
            }
        }
        taken
    }

    /// Checks about `count` listings of the next few tables for still having a result.
    pub fn prune(&mut self, count: usize) {
        let start = if self.next_to_prune < self.tables.len() { self.next_to_prune } else { 0 };
        self.next_to_prune = self.tables.len().min(start + TABLES_PRUNED_AT_ONCE);
        let turn = start..self.next_to_prune;
        let shelves = self.tables[turn.clone()].values().flat_map(BTreeMap::values);
        let total: usize = shelves.map(|shelf| shelf.listings.len()).sum();
        for index in turn.rev() {
            self.tables[index].retain(|_, shelf| {
                shelf.prune((count * shelf.listings.len()).div_ceil(total.max(1)));
                !shelf.listings.is_empty()
            });
            if self.tables[index].is_empty() {
                self.tables.swap_remove_index(index);
            }
        }
    }
}

impl Shape {
    /// The points under which an interest is listed if `point` can pass its test.
    fn listings_for(self, point: Point) -> RangeInclusive<Point> {
        match self {
            Self::Block(bits) => point >> bits..=point >> bits,
            Self::AtLeast => Point::MIN..=point,
            Self::AtMost => point..=Point::MAX,
        }
    }
}

impl Shelf {
    pub fn queries(&self) -> impl Iterator<Item = TableId> {
        self.queries.iter().copied()
    }

    /// Checking more than are added keeps the dead listings in proportion to the live ones.
    fn keep_pace(&mut self, added: usize) {
        self.unchecked += added;
        if self.unchecked >= ADDED_PER_CHECK {
            let count = std::mem::take(&mut self.unchecked) * 3 / 2;
            self.prune(count);
        }
    }

    fn prune(&mut self, count: usize) {
        let next = self.listings.range(self.checked..).take(count + 1);
        let next: Vec<_> = next.map(|(key, listing)| (*key, listing.result.strong_count() == 0)).collect();
        self.checked = next.get(count).map_or((Point::MIN, 0), |(key, _)| *key);
        for (key, _) in next.iter().filter(|(_, is_dead)| *is_dead) {
            self.listings.remove(key);
        }
    }
}

struct Search<'a> {
    shelf: &'a mut Shelf,
    changed: &'a ChangedRows,
    touched: Vec<Touched>,
    comparisons: usize,
}

struct TooLong {
    is_guess: bool,
}

impl Search<'_> {
    fn run(&mut self, name: ShelfName) -> Result<(), TooLong> {
        let changed = self.changed;
        let Some((facet, shape)) = name else { return self.take(Point::MIN..=Point::MAX, &changed.rows, false) };
        let column = changed.facets.iter().position(|&own| own == facet);
        // A missing image passes no listed test, just as NULL.
        let cell = |image: &Option<Box<[Cell]>>| match (image, column) {
            (None, _) => Cell::Null,
            (Some(_), None) => Cell::Unknown,
            (Some(cells), Some(column)) => cells[column],
        };
        for row in &changed.rows {
            let (before, after) = (cell(&row.before), cell(&row.after));
            for cell in [before, if after == before { Cell::Null } else { after }] {
                if let Cell::Point(point) = cell {
                    self.take(shape.listings_for(point), std::slice::from_ref(row), false)?;
                }
            }
        }
        if changed.rows.iter().any(|row| [cell(&row.before), cell(&row.after)].contains(&Cell::Unknown)) {
            self.take(Point::MIN..=Point::MAX, &changed.rows, true)?;
        }
        Ok(())
    }

    /// Takes the listings under these points that one of the rows touches, and those that have no result any more.
    fn take(&mut self, points: RangeInclusive<Point>, rows: &[ChangedRow], is_guess: bool) -> Result<(), TooLong> {
        let kinds = rows.iter().fold(ChangeKinds::NONE, |kinds, row| kinds.with(row.kinds));
        let keys = (*points.start(), 0)..=(*points.end(), u64::MAX);
        let gave_up = std::cell::Cell::new(false);
        let mut ended = self.shelf.listings.extract_if(keys, |_, listing| {
            self.comparisons += rows.len();
            // Taking this one gets control back. It is not missed, as the whole shelf goes.
            if self.comparisons > MOST_COMPARISONS || self.touched.len() > MOST_TOUCHED {
                gave_up.set(true);
                return true;
            }
            if !listing.kinds.overlaps(kinds) {
                return false;
            }
            let Some(result) = listing.result.upgrade() else {
                self.comparisons += COST_OF_REMOVAL;
                return true;
            };
            let interest = &result.interests[listing.interest as usize];
            let is_touched = rows.iter().any(|row| interest.is_touched_by(&self.changed.facets, row));
            self.touched.extend(is_touched.then_some(Touched { query: listing.query, result, is_guess }));
            is_touched
        });
        if ended.any(|_| gave_up.get()) { Err(TooLong { is_guess }) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::schema::{Facet, KeyType, TableName, Test};

    fn facet(ordinal: usize) -> FacetId {
        Facet { ordinal, kind: KeyType::Year, collation: None, casing: Default::default() }.id()
    }

    fn point() -> impl Strategy<Value = Point> {
        prop_oneof![8 => -20..20 as Point, 1 => Just(Point::MIN), 1 => Just(Point::MAX), 1 => any::<Point>()]
    }

    fn kinds() -> impl Strategy<Value = ChangeKinds> {
        prop_oneof![
            Just(ChangeKinds::ALL),
            Just(ChangeKinds::DELETE),
            (0..2usize).prop_map(|own| ChangeKinds::update_of([own]))
        ]
    }

    fn test() -> impl Strategy<Value = Test> {
        let sorted = || {
            vec(point(), 0..3)
                .prop_map(|points| points.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect())
        };
        let accepted = prop_oneof![
            sorted().prop_map(Accepted::OneOf),
            sorted().prop_map(Accepted::NoneOf),
            (point(), point()).prop_map(|(low, high)| Accepted::Between(low, high)),
            Just(Accepted::Null),
        ];
        (0..3usize, accepted).prop_map(|(ordinal, accepted)| Test { facet: facet(ordinal), accepted })
    }

    fn row() -> impl Strategy<Value = ChangedRow> {
        let cell = || prop_oneof![10 => point().prop_map(Cell::Point), 1 => Just(Cell::Null), 1 => Just(Cell::Unknown)];
        let image = || vec(cell(), 2).prop_map(Box::from);
        (kinds(), proptest::option::of(image()), image()).prop_map(|(kinds, before, after)| ChangedRow {
            kinds,
            before,
            after: Some(after),
        })
    }

    #[test]
    fn a_shelf_that_takes_too_long_to_search_is_taken_whole() {
        let table = TableTag::of(&TableName::new("app", "t"));
        let one_of = |ordinal, point| Test { facet: facet(ordinal), accepted: Accepted::OneOf([point].into()) };
        // Every result passes the listed test. The second test decides whether it is touched.
        for (second, rows, results) in [(1, 1, MOST_TOUCHED + 2), (2, 64, MOST_COMPARISONS / 60)] {
            let interests =
                [Interest { table, kinds: ChangeKinds::ALL, tests: [one_of(0, 1), one_of(1, second)].into() }];
            let result = Arc::new(StoredResult { key: Arc::default(), interests: interests.into() });
            let mut index = InterestIndex::default();
            (0..results).for_each(|_| index.insert(TableId(7), &result));
            let row = || ChangedRow { kinds: ChangeKinds::ALL, before: None, after: Some([Cell::Point(1); 2].into()) };
            let changed =
                ChangedRows { table, facets: [facet(0), facet(1)].into(), rows: (0..rows).map(|_| row()).collect() };
            let taken = index.take_touched(&changed);
            let queries: Vec<_> = taken.shelves.iter().flat_map(|(shelf, _)| shelf.queries()).collect();
            assert!(taken.touched.is_empty() && queries == [TableId(7)]);
            assert!(index.take_touched(&changed).shelves.is_empty());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn it_finds_exactly_the_results_that_a_comparison_with_each_would(
            interests in vec((kinds(), vec(test(), 0..3)), 1..12),
            rows in vec(row(), 1..4),
        ) {
            let (table, mut index) = (TableTag::of(&TableName::new("app", "t")), InterestIndex::default());
            let results: Vec<_> = interests.into_iter().map(|(kinds, tests)| {
                Arc::new(StoredResult { key: Arc::default(), interests: [Interest { table, kinds, tests: tests.into() }].into() })
            }).collect();
            results.iter().for_each(|result| index.insert(TableId(1), result));
            let changed = ChangedRows { table, facets: [facet(0), facet(1)].into(), rows };
            let touched = index.take_touched(&changed).touched;
            for result in &results {
                let is_found = touched.iter().any(|own| Arc::ptr_eq(&own.result, result));
                let is_touched = changed.touch(&result.interests[0]);
                // No row can pass an empty list or range, even with an unknown value.
                let is_listed = !place(&result.interests[0]).1.is_empty();
                prop_assert_eq!(is_found, is_touched && is_listed);
            }
        }
    }
}
