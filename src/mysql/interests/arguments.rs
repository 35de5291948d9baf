//! The parameters of one call of a query, and the SQL of a filter with them filled in.

use std::borrow::Cow;
use std::ops::Range;

use crate::schema::{
    Comparand, Comparison, Filter, Given, GivenKind, KeyType, QueryDef, Term, TestedColumn, cased, key, sql,
};

pub struct Arguments<'a> {
    /// One for each place in the template, and then one for each value of a list.
    values: Vec<Value<'a>>,
    query: &'a QueryDef,
}

struct Value<'a> {
    bytes: Cow<'a, [u8]>,
    literal: String,
    /// How a client's statement wrote it. A catalog's parameter counts as text.
    kind: GivenKind,
    /// For a list, the indexes of its values.
    members: Option<Range<usize>>,
}

impl Value<'_> {
    fn of(given: Given<'static>) -> Self {
        let (literal, kind) = (given.literal(), given.kind);
        Self { bytes: given.bytes().map_or(given.text, Cow::Owned), literal, kind, members: None }
    }
}

impl<'a> Arguments<'a> {
    pub fn new(query: &'a QueryDef, key: &'a [u8]) -> Self {
        let values = if query.shape().is_some() { Self::of_shape(query, key) } else { Self::of_parts(query, key) };
        Self { values, query }
    }

    fn of_parts(query: &QueryDef, key: &'a [u8]) -> Vec<Value<'a>> {
        let values = query.parameters.iter().zip(key::parts(key)).map(|(parameter, bytes)| {
            let literal = match parameter {
                // Under MariaDB's EMPTY_STRING_IS_NULL, only a literal `''` becomes NULL as the application's would.
                _ if bytes.is_empty() && query.find_plan().is_none() => "''".into(),
                Some((kind, _)) => sql::literal(kind, &bytes),
                None => sql::text_or_bytes(&bytes),
            };
            Value { bytes, literal, kind: GivenKind::Text, members: None }
        });
        values.collect()
    }

    fn of_shape(query: &QueryDef, key: &[u8]) -> Vec<Value<'a>> {
        let (mut places, mut members) = (Vec::new(), Vec::new());
        for (mut list, parameter) in Given::all_in(key).into_iter().zip(&query.parameters) {
            if list.len() == 1 {
                let given = list.remove(0);
                // A parameter is a string, but LIMIT takes only a number.
                let is_count = parameter.is_some() && Given::is_number(&given.text);
                places.push(Value::of(if is_count { Given { kind: GivenKind::Number, ..given } } else { given }));
                continue;
            }
            let first = members.len();
            members.extend(list.into_iter().map(Value::of));
            let literal = members[first..].iter().map(|own: &Value| &*own.literal).collect::<Vec<_>>().join(", ");
            let range = query.parameters.len() + first..query.parameters.len() + members.len();
            places.push(Value { bytes: Cow::default(), literal, kind: GivenKind::Text, members: Some(range) });
        }
        places.extend(members);
        places
    }

    /// The query's SQL with these arguments.
    pub fn select(&self) -> String {
        let (template, literal) = (&self.query.template, |index| self.literal(index));
        if self.query.shape().is_some() { template.render_exactly(literal) } else { template.render(literal) }
    }

    pub fn value(&self, parameter: usize) -> &[u8] {
        &self.values[parameter].bytes
    }

    pub fn literal(&self, parameter: usize) -> &str {
        &self.values[parameter].literal
    }

    /// The filter with each list's values in its place, and without the comparisons whose values MySQL converts.
    pub(super) fn bind(&self, filter: &Filter) -> Filter {
        let mut filter = filter.clone();
        let (mut kinds, has_alternatives) = (Vec::new(), filter.alternatives.len() > 1);
        for term in filter.alternatives.iter_mut().flatten().filter(|_| self.query.shape().is_some()) {
            let Term::Compare(subject, comparison) = term else { continue };
            if let Comparison::OneOf(values) | Comparison::NoneOf(values) = comparison {
                *values = values.iter().flat_map(|value| self.members(value)).collect();
            }
            for kind in comparison.values().into_iter().map(|value| self.kind(value)) {
                kinds.extend(Some((subject.clone(), kind)).filter(|own| !kinds.contains(own)));
            }
        }
        let is_converted = |subject: &TestedColumn| {
            let (has, kind) = (|kind| kinds.iter().any(|own| own.0 == *subject && own.1 == kind), &subject.facet.kind);
            // Alternatives may come from a list of tuples, in which one number changes how the texts are compared.
            let is_mixed = has_alternatives && has(GivenKind::Text) && !matches!(kind, KeyType::Integer { .. });
            (has(GivenKind::Number) && (is_mixed || !kind.takes_numbers()))
                || (has(GivenKind::Hex) && !matches!(kind, KeyType::Binary { .. }))
        };
        for terms in &mut filter.alternatives {
            terms.retain(|term| !matches!(term, Term::Compare(subject, _) if is_converted(subject)));
        }
        filter
    }

    fn members(&self, value: &Comparand) -> Vec<Comparand> {
        let members = if let Comparand::Parameter(index) = value { self.values[*index].members.clone() } else { None };
        members.map_or_else(|| vec![value.clone()], |members| members.map(Comparand::Parameter).collect())
    }

    pub(super) fn kind(&self, value: &Comparand) -> GivenKind {
        match value {
            Comparand::Parameter(index) => self.values[*index].kind,
            Comparand::Number(_) => GivenKind::Number,
            Comparand::Cased(_, inner) => self.kind(inner),
            Comparand::Text(_) | Comparand::Stored(_) => GivenKind::Text,
        }
    }

    /// The value, before any function is applied to it.
    pub(super) fn bytes<'b>(&'b self, value: &'b Comparand) -> &'b [u8] {
        match value {
            Comparand::Parameter(index) => self.value(*index),
            Comparand::Text(text) | Comparand::Number(text) => text.as_bytes(),
            Comparand::Stored(bytes) => bytes,
            Comparand::Cased(_, inner) => self.bytes(inner),
        }
    }

    /// Whether MySQL gets the value in the type of the column that it is compared with.
    pub(super) fn is_typed(&self, value: &Comparand) -> bool {
        match value {
            Comparand::Parameter(index) => self.query.parameters.get(*index).is_some_and(Option::is_some),
            other => matches!(other, Comparand::Stored(_)),
        }
    }

    pub(super) fn count(&self, value: &Comparand) -> Option<usize> {
        str::from_utf8(self.bytes(value)).ok()?.parse().ok()
    }

    /// The SQL for a value that `subject` is compared with.
    pub(super) fn spell(&self, value: &Comparand, subject: &TestedColumn) -> String {
        match value {
            Comparand::Parameter(index) => self.literal(*index).into(),
            Comparand::Text(text) => sql::text(text),
            Comparand::Number(number) => number.clone(),
            Comparand::Cased(casing, inner) => cased(*casing, self.spell(inner, subject)),
            Comparand::Stored(bytes) => {
                let literal = sql::literal(&subject.facet.kind, bytes);
                match subject.facet.collation.as_deref().filter(|_| subject.is_recollated) {
                    Some(name) => {
                        format!("CONVERT({literal} USING {}) COLLATE {name}", name.split('_').next().unwrap_or(name))
                    }
                    None => literal,
                }
            }
        }
    }

    /// A WHERE clause for a filter that has at least one alternative. A join counts as met.
    pub(super) fn condition(&self, filter: &Filter) -> String {
        let term = |term: &Term| match term {
            Term::Compare(subject, comparison) => {
                let column = cased(subject.facet.casing, sql::identifier(&subject.name));
                format!("{column} {}", comparison.render(|value| self.spell(value, subject)))
            }
            Term::Joined { .. } => "TRUE".into(),
            Term::Other { sql, .. } => sql.render(|index| self.literal(index)),
        };
        let alternative =
            |terms: &Vec<Term>| terms.iter().map(term).fold("TRUE".into(), |all, own| format!("{all} AND {own}"));
        filter.alternatives.iter().map(alternative).collect::<Vec<String>>().join(" OR ")
    }
}
