//! The conditions that a table's rows must meet to matter to a query's result.

use super::{Casing, Facet, KeyType, Template, TextType};

/// What a column is compared with.
#[derive(Clone, Debug, PartialEq)]
pub enum Comparand {
    Parameter(usize),
    Text(String),
    Number(String),
    /// A value that a column of the same type holds, as SELECT prints it.
    Stored(Vec<u8>),
    /// `LOWER` or `UPPER` of a parameter or a text.
    Cased(Casing, Box<Self>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Comparison {
    /// `=`, in just that spelling.
    Equal(Comparand),
    /// `<=>`
    NullSafe(Comparand),
    OneOf(Vec<Comparand>),
    /// With no values, `IS NOT NULL`.
    NoneOf(Vec<Comparand>),
    Below {
        end: Comparand,
        is_inclusive: bool,
    },
    Above {
        start: Comparand,
        is_inclusive: bool,
    },
    Between(Comparand, Comparand),
    Null,
}

/// A column as a condition reads it.
#[derive(Clone, Debug, PartialEq)]
pub struct TestedColumn {
    pub name: String,
    pub facet: Facet,
    /// Set if it is compared under another collation than its own. The facet names that one.
    pub is_recollated: bool,
    /// Whether few rows are likely to share a value.
    pub is_selective: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Compare(TestedColumn, Comparison),
    /// The column equals `column` in a row that matters of the dependency at index `parent`.
    Joined {
        subject: TestedColumn,
        parent: usize,
        column: TestedColumn,
    },
    /// Any other condition on the columns with these ordinals. Only MySQL can evaluate it.
    Other {
        sql: Template,
        ordinals: Vec<usize>,
    },
}

/// A row passes if it meets all the terms of any alternative.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub alternatives: Vec<Vec<Term>>,
}

impl Comparand {
    pub fn is_constant(&self) -> bool {
        match self {
            Self::Parameter(_) | Self::Stored(_) => false,
            Self::Text(_) | Self::Number(_) => true,
            Self::Cased(_, inner) => inner.is_constant(),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Parameter(_) | Self::Stored(_) => "?".into(),
            Self::Text(text) => format!("'{}'", text.escape_debug()),
            Self::Number(number) => number.clone(),
            Self::Cased(casing, inner) => cased(*casing, inner.describe()),
        }
    }
}

/// Wraps an SQL expression in the function for `casing`.
pub fn cased(casing: Casing, sql: String) -> String {
    match casing {
        Casing::AsStored => sql,
        Casing::Lower => format!("LOWER({sql})"),
        Casing::Upper => format!("UPPER({sql})"),
    }
}

impl Comparison {
    pub fn values(&self) -> Vec<&Comparand> {
        match self {
            Self::Equal(value) | Self::NullSafe(value) => vec![value],
            Self::Below { end: value, .. } | Self::Above { start: value, .. } => vec![value],
            Self::OneOf(values) | Self::NoneOf(values) => values.iter().collect(),
            Self::Between(start, end) => vec![start, end],
            Self::Null => Vec::new(),
        }
    }

    pub fn is_equality(&self) -> bool {
        matches!(self, Self::Equal(_) | Self::NullSafe(_) | Self::OneOf(_))
    }

    pub fn is_range(&self) -> bool {
        matches!(self, Self::Below { .. } | Self::Above { .. } | Self::Between(..))
    }

    /// Whether it is the same for all of a query's results.
    pub fn is_constant(&self) -> bool {
        self.values().into_iter().all(Comparand::is_constant)
    }

    /// Under MariaDB's EMPTY_STRING_IS_NULL, what `<=>` compares with may be NULL.
    pub fn may_accept_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullSafe(_))
    }

    /// The SQL that follows the column.
    pub fn render(&self, spell: impl Fn(&Comparand) -> String) -> String {
        let list = |values: &[Comparand]| values.iter().map(&spell).collect::<Vec<_>>().join(", ");
        let or_equal = |is_inclusive: &bool| if *is_inclusive { "=" } else { "" };
        match self {
            Self::Equal(value) => format!("= {}", spell(value)),
            Self::NullSafe(value) => format!("<=> {}", spell(value)),
            Self::OneOf(values) if values.len() == 1 => format!("= {}", list(values)),
            Self::OneOf(values) => format!("IN ({})", list(values)),
            Self::NoneOf(values) if values.is_empty() => "IS NOT NULL".into(),
            Self::NoneOf(values) if values.len() == 1 => format!("<> {}", list(values)),
            Self::NoneOf(values) => format!("NOT IN ({})", list(values)),
            Self::Below { end, is_inclusive } => format!("<{} {}", or_equal(is_inclusive), spell(end)),
            Self::Above { start, is_inclusive } => format!(">{} {}", or_equal(is_inclusive), spell(start)),
            Self::Between(start, end) => format!("BETWEEN {} AND {}", spell(start), spell(end)),
            Self::Null => "IS NULL".into(),
        }
    }
}

impl TestedColumn {
    /// Whether a comparison of this column holds for `other` too, in rows where the two are equal.
    pub fn compares_like(&self, other: &Self) -> bool {
        let (own, other) = (&self.facet, &other.facet);
        let are_integers = matches!((&own.kind, &other.kind), (KeyType::Integer { .. }, KeyType::Integer { .. }));
        (are_integers || own.kind == other.kind) && own.collation == other.collation && own.casing == other.casing
    }

    /// Whether the text that SELECT prints for a value stands for that value alone. A FLOAT is rounded, and a
    /// TIMESTAMP's hour is repeated when the clocks go back.
    pub fn is_printed_exactly(&self) -> bool {
        !matches!(self.facet.kind, KeyType::Float | KeyType::Timestamp { .. })
    }
}

impl Term {
    pub fn subject(&self) -> Option<&TestedColumn> {
        match self {
            Self::Compare(subject, _) | Self::Joined { subject, .. } => Some(subject),
            Self::Other { .. } => None,
        }
    }

    pub fn ordinals(&self) -> &[usize] {
        match self {
            Self::Compare(subject, _) | Self::Joined { subject, .. } => std::slice::from_ref(&subject.facet.ordinal),
            Self::Other { ordinals, .. } => ordinals,
        }
    }

    pub fn parent(&self) -> Option<usize> {
        if let Self::Joined { parent, .. } = self { Some(*parent) } else { None }
    }

    /// The facet by which a changed row can be checked against it, without MySQL.
    pub fn tested_facet(&self) -> Option<Facet> {
        let facet = &self.subject()?.facet;
        let Self::Compare(_, comparison) = self else { return Some(facet.clone()) };
        let values = comparison.values();
        if !facet.kind.takes_numbers() && values.iter().any(|value| matches!(value, Comparand::Number(_))) {
            return None;
        }
        let is_testable = match (&facet.kind, comparison) {
            // Different texts may share a point. But a text with the very bytes of another equals it.
            (KeyType::Text(TextType::Characters { charset }, _), Comparison::NoneOf(_) | Comparison::Null) => {
                let has_same_bytes = |value: &&Comparand| match value {
                    Comparand::Text(text) if text.is_ascii() && ["latin1", "ascii"].contains(&&**charset) => true,
                    Comparand::Cased(..) => false,
                    _ => charset.starts_with("utf8"),
                };
                let bytes = Facet { kind: KeyType::Binary { width: None }, collation: None, ..facet.clone() };
                return (facet.casing == Casing::AsStored && values.iter().all(has_same_bytes)).then_some(bytes);
            }
            (kind, Comparison::NoneOf(_)) => {
                values.is_empty() || facet.is_exact() || matches!(kind, KeyType::Binary { .. })
            }
            _ => !comparison.is_range() || facet.is_ordered(),
        };
        is_testable.then(|| facet.clone())
    }

    pub fn is_testable(&self) -> bool {
        self.tested_facet().is_some()
    }

    /// Whether it can be tested, and picks different rows for different results.
    pub fn tells_results_apart(&self) -> bool {
        self.is_testable()
            && !matches!(self, Self::Compare(_, own) if own.is_constant() || matches!(own, Comparison::NoneOf(_)))
    }

    pub fn may_accept_null(&self) -> bool {
        match self {
            Self::Compare(_, comparison) => comparison.may_accept_null(),
            Self::Joined { .. } => false,
            Self::Other { .. } => true,
        }
    }

    /// In words for STATUS. `alias` names a dependency.
    pub fn describe(&self, alias: impl Fn(usize) -> String) -> Option<String> {
        let subject = self.subject().filter(|_| self.is_testable())?;
        let name = cased(subject.facet.casing, subject.name.clone());
        match self {
            Self::Compare(_, comparison) => Some(format!("{name} {}", comparison.render(Comparand::describe))),
            Self::Joined { parent, column, .. } => Some(format!("{name} = {}.{}", alias(*parent), column.name)),
            Self::Other { .. } => None,
        }
    }
}

impl Filter {
    pub fn everything() -> Self {
        Self::all_of(Vec::new())
    }

    pub fn all_of(terms: Vec<Term>) -> Self {
        Self { alternatives: vec![terms] }
    }

    pub fn passes_everything(&self) -> bool {
        self.alternatives.iter().any(Vec::is_empty)
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.alternatives.iter().flatten()
    }

    /// Whether each alternative has such a term.
    pub fn always_has(&self, is_wanted: impl Fn(&Term) -> bool) -> bool {
        self.alternatives.iter().all(|terms| terms.iter().any(&is_wanted))
    }

    pub fn without_joins(&self) -> Self {
        let own = |terms: &Vec<Term>| terms.iter().filter(|term| term.parent().is_none()).cloned().collect();
        Self { alternatives: self.alternatives.iter().map(own).collect() }
    }

    /// The rows that pass both.
    pub fn and(mut self, other: &Self) -> Self {
        let extend = |own: &mut Vec<Term>, more: &[Term]| {
            for term in more {
                if !own.contains(term) {
                    own.push(term.clone());
                }
            }
        };
        if let [more] = &other.alternatives[..] {
            self.alternatives.iter_mut().for_each(|own| extend(own, more));
            return self;
        }
        let mut alternatives = Vec::new();
        for own in &self.alternatives {
            for more in &other.alternatives {
                let mut both = own.clone();
                extend(&mut both, more);
                alternatives.push(both);
            }
        }
        Self { alternatives }
    }

    /// The values that the column can have, if equalities list them all.
    pub fn listed_values(&self, column: &TestedColumn) -> Option<Vec<Comparand>> {
        let mut values = Vec::new();
        for terms in &self.alternatives {
            let listed = terms.iter().find_map(|term| match term {
                Term::Compare(own, comparison @ (Comparison::Equal(_) | Comparison::OneOf(_)))
                    if own.facet == column.facet && term.is_testable() =>
                {
                    Some(comparison.values())
                }
                _ => None,
            })?;
            let new: Vec<Comparand> = listed.into_iter().filter(|value| !values.contains(*value)).cloned().collect();
            values.extend(new);
        }
        Some(values)
    }
}
