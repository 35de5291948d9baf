//! Turns a statement's conditions into facts about the rows that matter in each table that it reads.

use std::ops::Range;

use super::names::{Names, Place, Read};
use crate::schema::{
    Casing, Comparand, Comparison, Facet, Filter, KeyType, Template, Term, TestedColumn, TextType, sql,
};
use crate::select::{Block, Formula, Membership, Operand, Piece};

/// The most alternatives that a table's filter may have. A fact that would add more is left out.
const MOST_ALTERNATIVES: usize = 256;

/// What holds for the rows that matter. With no parts, `All` says nothing.
pub enum Fact {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// A term for the read with this index.
    About(usize, Box<Term>),
}

const NOTHING: Fact = Fact::All(Vec::new());

impl Fact {
    /// What it says about one read, without joins to any but `parent`.
    pub fn filter_for(&self, read: usize, parent: Option<usize>) -> Filter {
        match self {
            Self::About(own, term) if *own == read && term.parent().is_none_or(|own| Some(own) == parent) => {
                Filter::all_of(vec![(**term).clone()])
            }
            Self::About(..) => Filter::everything(),
            Self::Any(parts) => {
                let alternatives = parts.iter().flat_map(|part| part.filter_for(read, parent).alternatives).collect();
                let filter = Filter { alternatives };
                let is_useful = !filter.passes_everything() && filter.alternatives.len() <= MOST_ALTERNATIVES;
                if is_useful { filter } else { Filter::everything() }
            }
            Self::All(parts) => {
                let mut filters: Vec<Filter> = parts.iter().map(|part| part.filter_for(read, parent)).collect();
                filters.sort_by_key(|filter| !filter.always_has(Term::tells_results_apart));
                filters.iter().fold(Filter::everything(), |all, more| {
                    let fits = all.alternatives.len() * more.alternatives.len() <= MOST_ALTERNATIVES;
                    if fits { all.and(more) } else { all }
                })
            }
        }
    }

    /// The reads that it joins this one to.
    pub fn parents_of(&self, read: usize) -> Vec<usize> {
        match self {
            Self::About(own, term) => term.parent().filter(|_| *own == read).into_iter().collect(),
            Self::All(parts) | Self::Any(parts) => {
                let mut parents: Vec<usize> = parts.iter().flat_map(|part| part.parents_of(read)).collect();
                parents.sort_unstable();
                parents.dedup();
                parents
            }
        }
    }
}

/// What the server's `sql_mode` means for comparisons.
#[derive(Clone, Copy)]
pub struct Mode {
    /// CHAR values are compared with trailing spaces that the binlog does not show.
    pub pads_chars: bool,
}

/// Makes facts of one statement's conditions.
pub struct Finder<'a, 'b> {
    pub names: &'b Names<'a>,
    pub reads: &'b [Read<'a>],
    pub mode: Mode,
}

/// Where a formula stands.
struct Site {
    /// The index of the condition.
    condition: usize,
    /// The sources whose rows it holds back.
    limits: Range<usize>,
}

/// The collation under which MySQL compares columns that have these two.
fn common_collation<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    let charset = |name: &'a str| name.split('_').next().unwrap_or_default();
    let prevails = |winner: &'a str, loser: &'a str| match (charset(winner), charset(loser)) {
        ("utf8mb4", "utf8mb3" | "utf8") | ("utf8mb4" | "utf8mb3" | "utf8", "latin1" | "ascii") => true,
        (own, other) => own == other && winner.ends_with("_bin") && !loser.ends_with("_bin"),
    };
    if one == other || prevails(one, other) { Some(one) } else { prevails(other, one).then_some(other) }
}

/// An ENUM that is none of some labels is one of the others, or the empty text that stands for a wrong value.
fn as_other_labels(facet: &Facet, comparison: &Comparison) -> Option<Comparison> {
    let (KeyType::Text(TextType::Enum { labels }, _), Comparison::NoneOf(values)) = (&facet.kind, comparison) else {
        return None;
    };
    // The server prints other characters with escapes, or not at all.
    let is_plain = |label: &String| !label.contains(['\\', '?']) && label.trim().parse::<f64>().is_err();
    let all = labels.iter().chain([&String::new()]).cloned().map(Comparand::Text).collect::<Vec<_>>();
    let is_known = !values.is_empty() && labels.iter().all(is_plain) && values.iter().all(|value| all.contains(value));
    let others: Vec<_> = all.into_iter().filter(|label| !values.contains(label)).collect();
    (is_known && !others.is_empty()).then_some(Comparison::OneOf(others))
}

impl<'a> Finder<'a, '_> {
    /// Adds the facts of the statement and of its views.
    pub fn find(&self, facts: &mut Vec<Fact>) {
        for (index, condition) in self.names.select().conditions.iter().enumerate() {
            facts.push(self.fact(&condition.formula, &Site { condition: index, limits: condition.limits.clone() }));
            self.find_for_subqueries(&condition.formula, facts);
        }
        for names in &self.names.views {
            Finder { names, ..*self }.find(facts);
        }
    }

    fn fact(&self, formula: &Formula, site: &Site) -> Fact {
        let each = |parts: &[Formula]| parts.iter().map(|part| self.fact(part, site)).collect();
        let resolve = |name| self.names.resolve(name);
        let fact = match formula {
            Formula::All(parts) => Some(Fact::All(each(parts))),
            Formula::Any(parts) => Some(Fact::Any(each(parts))),
            Formula::Compare(name, comparison) => resolve(name).and_then(|place| self.compare(place, comparison, site)),
            Formula::Same(left, right) => resolve(left).zip(resolve(right)).map(|(left, right)| {
                Fact::All([self.join(left, right, site), self.join(right, left, site)].into_iter().flatten().collect())
            }),
            Formula::Exists(block) => Some(self.needs_row_of(&self.names.select().blocks[*block], site)),
            Formula::Among { how: Membership::NotIn, .. } => None,
            Formula::Among { members, block, .. } => {
                let block = &self.names.select().blocks[*block];
                let joins = self.paired(members, block).filter_map(|(member, output)| match member {
                    Operand::Column(name) => self.join(resolve(name)?, output, site),
                    Operand::Value(_) => None,
                });
                Some(Fact::All(joins.chain([self.needs_row_of(block, site)]).collect()))
            }
            Formula::Other(pieces) => self.other(pieces, site),
        };
        fact.unwrap_or(NOTHING)
    }

    /// What a subquery's conditions say about the outer rows for which it finds any.
    fn needs_row_of(&self, block: &Block, site: &Site) -> Fact {
        // An aggregate makes a row out of none.
        let filters = block.filters.iter().filter(|_| !block.combines_rows);
        Fact::All(filters.map(|&index| self.fact(&self.names.select().conditions[index].formula, site)).collect())
    }

    /// Adds which rows of each `IN (SELECT ...)` in the formula can decide its outcome.
    fn find_for_subqueries(&self, formula: &Formula, facts: &mut Vec<Fact>) {
        let (members, block, is_negated) = match formula {
            Formula::All(parts) | Formula::Any(parts) => {
                return parts.iter().for_each(|part| self.find_for_subqueries(part, facts));
            }
            Formula::Among { members, block, how: how @ (Membership::In | Membership::NotIn) } => {
                (members, &self.names.select().blocks[*block], *how == Membership::NotIn)
            }
            _ => return,
        };
        if block.combines_rows || block.has_limit {
            return;
        }
        let site = Site { condition: usize::MAX, limits: block.sources.clone() };
        facts.extend(self.paired(members, block).filter_map(|(member, output)| match (member, is_negated) {
            (Operand::Value(value), false) => self.compare(output, &Comparison::OneOf(vec![value.clone()]), &site),
            (Operand::Column(name), false) => self.join(output, self.names.resolve(name)?, &site),
            (Operand::Value(_), true) => None,
            // A NULL on either side fails NOT IN, whatever the other side is.
            (Operand::Column(name), true) => {
                let outer = self.names.resolve(name)?;
                let outer_may_be_null = outer.column.is_nullable || self.names.is_optional(&outer, usize::MAX);
                if outer_may_be_null || self.names.is_optional(&output, usize::MAX) {
                    return None;
                }
                let mut alternatives = vec![self.join(output, outer, &site)?];
                if output.column.is_nullable {
                    alternatives.push(self.compare(output, &Comparison::Null, &site)?);
                }
                Some(Fact::Any(alternatives))
            }
        }));
    }

    fn paired<'m>(
        &self,
        members: &'m [Option<Operand>],
        block: &Block,
    ) -> impl Iterator<Item = (&'m Operand, Place<'a>)> {
        let outputs = self.names.listed_outputs(block).filter(|outputs| outputs.len() == members.len());
        members.iter().zip(outputs.unwrap_or_default()).filter_map(|(member, output)| member.as_ref().zip(output))
    }

    /// The column, if the binlog shows its values as the SQL sees them.
    pub fn subject(&self, place: &Place) -> Option<TestedColumn> {
        let column = place.column;
        let facet = Facet { casing: place.casing, ..column.facet()? };
        let is_text = matches!(facet.kind, KeyType::Text(TextType::Characters { .. }, _));
        let is_padded = self.mode.pads_chars && column.sql_type.starts_with("char");
        let mut indexes = self.reads[place.read].table.indexes.iter();
        let is_selective = matches!(facet.kind, KeyType::Integer { bytes: 2.., .. })
            || indexes.any(|index| index.is_unique && index.columns == [column.name.as_str()]);
        (column.generation.is_empty() && !is_padded && (is_text || place.casing == Casing::AsStored))
            .then(|| TestedColumn { name: column.name.clone(), facet, is_recollated: false, is_selective })
    }

    fn is_held_back(place: &Place, site: &Site) -> bool {
        place.takes_conditions && site.limits.contains(&place.source)
    }

    fn compare(&self, place: Place, comparison: &Comparison, site: &Site) -> Option<Fact> {
        // A row that fails such a test still matters if it keeps an outer join from making up one that passes.
        let is_undone = comparison.may_accept_null() && self.names.is_optional(&place, site.condition);
        // `IS NULL` also finds a zero date, or the latest AUTO_INCREMENT value, in a column that allows no NULL.
        let is_special = *comparison == Comparison::Null && !place.column.is_nullable;
        if !Self::is_held_back(&place, site) || is_undone || is_special {
            return None;
        }
        let subject = self.subject(&place)?;
        let comparison = as_other_labels(&subject.facet, comparison).unwrap_or_else(|| comparison.clone());
        Some(Fact::About(place.read, Term::Compare(subject, comparison).into()))
    }

    /// That `target` equals `source` in a row that matters.
    fn join(&self, target: Place, source: Place, site: &Site) -> Option<Fact> {
        let (mut subject, column) = (self.subject(&target)?, self.subject(&source)?);
        let is_plain = target.casing == Casing::AsStored && source.casing == Casing::AsStored;
        if !Self::is_held_back(&target, site) || target.read == source.read || !is_plain {
            return None;
        }
        match (&subject.facet.kind, &column.facet.kind) {
            (KeyType::Text(..), KeyType::Text(..)) => {
                let (own, other) = (subject.facet.collation.clone()?, column.facet.collation.as_ref()?);
                let common = common_collation(&own, other)?;
                (subject.is_recollated, subject.facet.collation) = (common != own, Some(common.into()));
            }
            (KeyType::Binary { .. }, KeyType::Binary { .. }) => {}
            _ if subject.compares_like(&column) && column.is_printed_exactly() => {}
            _ => return None,
        }
        Some(Fact::About(target.read, Term::Joined { subject, parent: source.read, column }.into()))
    }

    fn other(&self, pieces: &[Piece], site: &Site) -> Option<Fact> {
        let (mut sql, mut places) = (Template::default(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Sql(text) => sql.push(text),
                Piece::Parameter(index) => sql.push_parameter(*index),
                Piece::Column(name) => {
                    let place = self.names.resolve(name)?;
                    sql.push(&format!(" {} ", crate::schema::cased(place.casing, sql::identifier(&place.column.name))));
                    places.push(place);
                }
            }
        }
        let read = places.first().filter(|_| self.names.select().is_quotable)?.read;
        let is_usable = |place: &Place| {
            let is_stable = place.column.generation.is_empty() && !self.names.is_optional(place, site.condition);
            place.read == read && is_stable && Self::is_held_back(place, site)
        };
        let ordinals = places.iter().map(|place| place.column.ordinal).collect();
        places.iter().all(is_usable).then(|| Fact::About(read, Term::Other { sql, ordinals }.into()))
    }
}
