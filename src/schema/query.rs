//! A query: its SQL, and which rows of which tables each of its results depends on.

use std::borrow::Cow;
use std::time::Duration;

use super::{
    Backing, Dependency, Facet, FindPlan, Key, KeyType, Page, Reach, Shape, TableName, Term, Watched, key, table,
};
use crate::base::error::{Code, Result, shown};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueryDef {
    pub name: String,
    pub kind: QueryKind,
    /// The stems of the tables whose every row the caller's ACL must allow. For the catalog's queries, it must allow the
    /// result's key instead.
    pub guarded_by: Vec<Key>,
    pub stem: Key,
    /// Overrides the module's `ttl`. It is at most the query's `max_stale_ms`.
    pub ttl: Option<Duration>,
    /// Whether `max_stale_ms` keeps each result for a set time, whatever changes. Otherwise the binlog evicts results.
    pub is_timed: bool,
    /// How long MySQL may work on it, if not the module's `timeout-ms`.
    pub timeout: Option<Duration>,
    pub backing: Backing,
    pub template: Template,
    /// For each parameter that is compared with a column or counts rows: that type, and its name for messages.
    pub parameters: Vec<Option<(KeyType, String)>>,
    /// One for each time that a table is read.
    pub dependencies: Vec<Dependency>,
    pub page: Option<Page>,
    pub views: Vec<TableName>,
    pub calls_stored_function: bool,
    /// Each column's name with `?` for any parameter, and whether MariaDB sends it as text though it holds JSON.
    pub columns: Vec<(String, bool)>,
}

/// Where a query comes from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum QueryKind {
    #[default]
    Catalog,
    Shape(Shape),
    Find(Box<FindPlan>),
}

/// SQL with places for parameters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    text: String,
    /// Each place's offset in the text, and its parameter.
    places: Vec<(usize, usize)>,
}

impl Template {
    pub fn push(&mut self, sql: &str) {
        self.text += sql;
    }

    pub fn push_parameter(&mut self, index: usize) {
        self.places.push((self.text.len(), index));
    }

    /// Adds SQL after any place that is at this offset in the text.
    pub fn insert(&mut self, offset: usize, sql: &str) {
        self.text.insert_str(offset, sql);
        self.places.iter_mut().filter(|(own, _)| *own > offset).for_each(|(own, _)| *own += sql.len());
    }

    pub fn parameters(&self) -> usize {
        self.places.len()
    }

    /// The text, and each place's offset and parameter.
    pub(super) fn parts(&self) -> (&str, &[(usize, usize)]) {
        (&self.text, &self.places)
    }

    /// With spaces around each literal, so that it cannot merge with its neighbours.
    pub fn render<'a>(&self, literal: impl Fn(usize) -> &'a str) -> String {
        self.render_between(" ", literal)
    }

    /// For a shape, which has those spaces where it needs them.
    pub fn render_exactly<'a>(&self, literal: impl Fn(usize) -> &'a str) -> String {
        self.render_between("", literal)
    }

    fn render_between<'a>(&self, gap: &str, literal: impl Fn(usize) -> &'a str) -> String {
        let (mut sql, mut start) = (String::new(), 0);
        for &(offset, index) in &self.places {
            let text = &self.text[start..offset];
            // A space after two minus signs would start a comment.
            sql.extend([text, if text.ends_with('-') { "" } else { gap }, literal(index), gap]);
            start = offset;
        }
        sql + &self.text[start..]
    }
}

impl QueryDef {
    pub fn find_plan(&self) -> Option<&FindPlan> {
        if let QueryKind::Find(plan) = &self.kind { Some(plan) } else { None }
    }

    /// Whether several of its results may be read in one round trip. That stops a slow statement early, which some
    /// functions, such as `SLEEP`, do not report.
    pub fn may_share_round_trips(&self) -> bool {
        self.timeout.is_none() && !self.calls_stored_function && self.backing.volatility.is_none()
    }

    pub fn shape(&self) -> Option<&Shape> {
        if let QueryKind::Shape(shape) = &self.kind { Some(shape) } else { None }
    }

    /// The tables and views whose changes can reach its results.
    pub fn sources(&self) -> impl Iterator<Item = &TableName> {
        self.dependencies.iter().map(|own| &own.table).chain(&self.views).chain(self.backing.parents())
    }

    /// The tables whose changed rows can matter. One may be listed several times.
    pub fn watched(&self) -> Vec<Watched> {
        let mut watched = Vec::new();
        for (index, own) in self.dependencies.iter().enumerate() {
            let paged = self.page.iter().flat_map(|page| &page.order).flat_map(|order| &order.columns);
            let paged = paged.filter(|(own, key)| *own == index && key.facet.is_ordered());
            let facets =
                own.filter.terms().filter_map(Term::tested_facet).chain(paged.map(|(_, key)| key.facet.clone()));
            let facets = facets.chain(own.row_key.iter().map(|key| key.facet.clone()));
            let (kinds, is_decodable) = (self.reach(own).kinds_with_parents(), own.is_decodable);
            watched.push(Watched { table: own.table.clone(), kinds, facets: facets.collect(), is_decodable });
        }
        for ancestor in self.ancestors() {
            let keys = self.backing.foreign_keys.iter().filter(|key| key.parent == *ancestor.table());
            let facets: Option<Vec<Facet>> =
                keys.flat_map(|key| &key.referenced).map(|own| own.facet.clone()).collect();
            let (table, kinds, is_decodable) =
                (ancestor.table().clone(), ancestor.kinds_with_parents(), facets.is_some());
            watched.push(Watched { table, kinds, facets: facets.unwrap_or_default(), is_decodable });
        }
        watched
    }

    /// The changes that matter in a dependency's table.
    pub fn reach<'a>(&'a self, dependency: &'a Dependency) -> Reach<'a> {
        Reach::new(&self.backing, &dependency.table, dependency.kinds())
    }

    fn ancestors(&self) -> impl Iterator<Item = Reach<'_>> {
        self.dependencies.iter().flat_map(|own| self.reach(own).ancestors())
    }

    /// For STATUS: which changes to each table evict which results.
    pub fn explanations(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            self.dependencies.iter().map(|own| format!("{} {}", own.table.table, own.explanation)).collect();
        for own in &self.dependencies {
            let is_limited =
                !own.filter.passes_everything() || self.page.as_ref().is_some_and(|page| page.order.is_some());
            let rule = if own.may_be_looked_up && is_limited {
                "a delete or key change that reaches those rows of"
            } else {
                "any delete or key change that could reach"
            };
            for ancestor in self.reach(own).ancestors() {
                let line = format!("{} by cascade: {rule} {}", ancestor.table().table, own.table.table);
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
        lines
    }

    /// A query without parameters has `tag` in the braces.
    pub fn key_of(&self, tag: &[u8], values: &[&[u8]]) -> Result<Key> {
        let mut key = Key::from_slice(&self.stem);
        if values.is_empty() {
            key::push_part(&mut key, 0, tag);
        }
        for (index, (parameter, &value)) in self.parameters.iter().zip(values).enumerate() {
            table::check_length(value)?;
            let value = match parameter {
                None => Cow::Borrowed(value),
                Some((KeyType::Year, what))
                    if value != b"0000" && KeyType::Year.canonical(value).as_deref() == Some(b"0") =>
                {
                    let problem = "is the year 0000 as a number, and 2000 as a string; write four digits";
                    return Err(Code::BadId.because(format!("parameter {} for {what} {problem}", index + 1)));
                }
                Some((kind, what)) => kind.canonical(value).ok_or_else(|| {
                    Code::BadId.because(format!("parameter {}, {}, is not a value of {what}", index + 1, shown(value)))
                })?,
            };
            key::push_part(&mut key, index, &value);
        }
        Ok(key)
    }
}

#[cfg(test)]
impl QueryDef {
    /// `SELECT * FROM <table> WHERE v = ?`, where `v` is the table's second column and is taken for an `INT`.
    pub fn sample(name: &str, table: &super::TableDef) -> Self {
        use super::{Casing, Comparand, Comparison, Filter, TestedColumn};
        let kind = KeyType::Integer { bytes: 4, unsigned: false };
        let mut template = Template::default();
        template.push(&format!("SELECT * FROM {} WHERE v =", table.name));
        template.push_parameter(0);
        let facet = Facet { ordinal: 1, kind: kind.clone(), collation: None, casing: Casing::AsStored };
        let subject = TestedColumn { name: "v".into(), facet, is_recollated: false, is_selective: true };
        let dependency = Dependency {
            table: table.name.clone(),
            used: None,
            is_decodable: true,
            filter: Filter::all_of(vec![Term::Compare(subject, Comparison::Equal(Comparand::Parameter(0)))]),
            may_be_looked_up: true,
            row_key: None,
            explanation: "by v".into(),
        };
        Self {
            name: name.into(),
            stem: key::query_stem("mycache", name.as_bytes()),
            backing: table.backing.clone(),
            template,
            parameters: vec![Some((kind, "column v".into()))],
            dependencies: vec![dependency],
            columns: table.columns.iter().map(|column| (column.name.clone(), false)).collect(),
            ..Self::default()
        }
    }
}
