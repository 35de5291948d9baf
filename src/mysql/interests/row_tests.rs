//! Turns filters into tests that a changed row can be put to. A term that cannot be tested for certain is left out.

use std::borrow::Cow;

use super::{Arguments, RowSet};
use crate::base::error::Result;
use crate::mysql::{Points, Session, Spelled};
use crate::schema::{
    Accepted, Comparand, Comparison, Facet, FacetId, GivenKind, Interest, KeyType, Point, Term, Test, TestedColumn,
    TextType,
};

/// Integers up to this size are different doubles. MySQL may compare a column with a string as doubles.
const EXACT_AS_DOUBLE: Point = 1 << 53;
/// The most interests that one alternative may become.
const MOST_SPLITS: usize = 256;

/// A value in the form in which its point is asked for.
enum Asked<'a> {
    Text(Cow<'a, [u8]>),
    Sql(String),
}

/// A term whose values all have a known meaning.
struct Readable<'a> {
    subject: &'a TestedColumn,
    comparison: &'a Comparison,
    tested: FacetId,
    /// The tested facet, as it applies to the values.
    facet: Facet,
    values: Vec<Asked<'a>>,
}

impl<'a> Readable<'a> {
    fn new(term: &'a Term, arguments: &'a Arguments) -> Option<Self> {
        let Term::Compare(subject, comparison) = term else { return None };
        let asked = |value: &'a Comparand| {
            let bytes = arguments.bytes(value);
            match (&subject.facet.kind, value) {
                _ if bytes.is_empty() && comparison.may_accept_null() => None,
                (KeyType::Text(TextType::Characters { .. }, _), Comparand::Cased(..)) => {
                    str::from_utf8(bytes).is_ok().then(|| Asked::Sql(arguments.spell(value, subject)))
                }
                (_, Comparand::Cased(..)) => None,
                (KeyType::Bit { bytes: width }, _) if arguments.kind(value) == GivenKind::Number => {
                    let bits = str::from_utf8(bytes).ok()?.parse::<u64>().ok()?.to_be_bytes();
                    let (beyond, own) = bits.split_at(bits.len().checked_sub(*width)?);
                    beyond.iter().all(|&byte| byte == 0).then(|| Asked::Text(own.to_vec().into()))
                }
                (KeyType::Bit { .. }, _) if !arguments.is_typed(value) => None,
                _ => Some(Asked::Text(bytes.into())),
            }
        };
        let (facet, values) =
            (term.tested_facet()?, comparison.values().into_iter().map(asked).collect::<Option<_>>()?);
        Some(Self { subject, comparison, tested: facet.id(), facet: facet.without_casing(), values })
    }

    /// MySQL takes a BETWEEN with equal ends for `=`, and may then round them to the column's digits.
    fn may_be_rounded_equality(&self, points: &[Point]) -> bool {
        let is_too_fine = |value: &Asked| matches!(value, Asked::Text(text) if self.facet.is_too_fine(text));
        matches!(self.comparison, Comparison::Between(..))
            && points[0] == points[1]
            && self.values.iter().any(is_too_fine)
    }

    /// A row that meets the term passes one of these. `points` are those of its values.
    fn accepted(&self, points: &[Point], arguments: &Arguments) -> Vec<Accepted> {
        let is_typed = self.comparison.values().into_iter().all(|value| arguments.is_typed(value));
        let may_be_rounded = matches!(self.facet.kind, KeyType::Integer { .. }) && !is_typed;
        let slack = |point: Point| if may_be_rounded && point.abs() >= EXACT_AS_DOUBLE { point.abs() >> 51 } else { 0 };
        let (mut exact, rounded): (Vec<Point>, Vec<Point>) = points.iter().partition(|&&point| slack(point) == 0);
        exact.sort_unstable();
        exact.dedup();
        let (down, up) = (|point| point - slack(point), |point| point + slack(point));
        match self.comparison {
            Comparison::Null => vec![Accepted::Null],
            Comparison::NoneOf(_) => vec![Accepted::NoneOf(exact.into())],
            Comparison::Below { .. } => vec![Accepted::Between(Point::MIN, up(points[0]))],
            Comparison::Above { .. } => vec![Accepted::Between(down(points[0]), Point::MAX)],
            Comparison::Between(..) => vec![Accepted::Between(down(points[0]), up(points[1]))],
            Comparison::Equal(_) | Comparison::NullSafe(_) | Comparison::OneOf(_) => {
                let near = rounded.into_iter().map(|point| Accepted::Between(down(point), up(point)));
                near.chain((!exact.is_empty()).then(|| Accepted::OneOf(exact.into()))).collect()
            }
        }
    }
}

/// A test, with what is known of how few rows pass it.
#[derive(Clone)]
struct Candidate {
    test: Test,
    is_constant: bool,
    is_selective: bool,
}

impl Candidate {
    /// Lowest for the test that fewest rows are likely to pass.
    fn rank(&self) -> (bool, u8) {
        let rank = match self.test.accepted {
            Accepted::OneOf(_) if self.is_selective => 0,
            Accepted::Between(low, high) if low > Point::MIN && high < Point::MAX => 1,
            Accepted::OneOf(_) => 2,
            _ => 3,
        };
        (self.is_constant, rank)
    }

    /// Joins two ranges of one facet into one, unless they have nothing in common.
    fn add_to(self, all: &mut Vec<Self>) {
        for own in all.iter_mut().filter(|own| own.test.facet == self.test.facet) {
            if let (Accepted::Between(low, high), &Accepted::Between(from, to)) =
                (&mut own.test.accepted, &self.test.accepted)
                && from.max(*low) <= to.min(*high)
            {
                (*low, *high) = (from.max(*low), to.min(*high));
                own.is_constant &= self.is_constant;
                return;
            }
        }
        all.push(self);
    }
}

/// The interests in these sets of rows. The filters must have no joins left.
pub(super) fn interests(
    session: &mut Session,
    points: &Points,
    arguments: &Arguments,
    sets: &[RowSet],
) -> Result<Vec<Interest>> {
    let mut alternatives: Vec<(&RowSet, Vec<Readable>)> = Vec::new();
    for set in sets {
        for terms in &set.filter.alternatives {
            alternatives.push((set, terms.iter().filter_map(|term| Readable::new(term, arguments)).collect()));
        }
    }
    let mut questions = Vec::new();
    for term in alternatives.iter().flat_map(|(_, terms)| terms) {
        questions.extend(term.values.iter().map(|value| match value {
            Asked::Text(text) if term.comparison.is_range() => (&term.facet, Spelled::End(text)),
            Asked::Text(text) => (&term.facet, Spelled::Text(text)),
            Asked::Sql(sql) => (&term.facet, Spelled::Sql(sql)),
        }));
    }
    let (mut answers, mut interests) = (points.find(session, &questions)?.into_iter(), Vec::new());
    for (set, terms) in &alternatives {
        let mut splits = vec![Vec::new()];
        for term in terms {
            let found: Vec<Option<Point>> = answers.by_ref().take(term.values.len()).collect();
            let Some(found) = found.into_iter().collect::<Option<Vec<Point>>>() else { continue };
            if !term.may_be_rounded_equality(&found) {
                splits = narrowed(splits, term, term.accepted(&found, arguments));
            }
        }
        for mut candidates in splits {
            candidates.sort_by_key(Candidate::rank);
            let tests = candidates.into_iter().map(|candidate| candidate.test).collect();
            let interest = Interest { table: set.table, kinds: set.kinds, tests };
            match interests
                .iter_mut()
                .find(|own: &&mut Interest| own.table == interest.table && own.tests == interest.tests)
            {
                Some(twin) => twin.kinds = twin.kinds.with(interest.kinds),
                None => interests.push(interest),
            }
        }
    }
    Ok(interests)
}

/// Each list of tests with each of the term's.
fn narrowed(splits: Vec<Vec<Candidate>>, term: &Readable, accepted: Vec<Accepted>) -> Vec<Vec<Candidate>> {
    if splits.len() * accepted.len() > MOST_SPLITS {
        return splits;
    }
    let (is_constant, is_selective) = (term.comparison.is_constant(), term.subject.is_selective);
    let mut narrower = Vec::new();
    for accepted in accepted {
        let candidate = Candidate { test: Test { facet: term.tested, accepted }, is_constant, is_selective };
        for mut split in splits.iter().cloned() {
            candidate.clone().add_to(&mut split);
            narrower.push(split);
        }
    }
    narrower
}
