//! The catalog: a TOML file of what is set per table, and of queries.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use crate::base::HashMap;
use crate::base::error::{Code, Error, shown};
use crate::config::{TEN_YEARS, TIMEOUTS_MS};
use crate::schema::{FeedMode, IdOwner, OnChange, Policy, Scope, TableName, WriteMode};
use crate::select::Select;

const MOST_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    table: BTreeMap<Spanned<String>, Section>,
    #[serde(default)]
    query: BTreeMap<Spanned<String>, QuerySection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [query.<name>] section")]
struct QuerySection {
    sql: String,
    ttl: Option<Spanned<i64>>,
    depends_on: Option<Vec<String>>,
    max_stale_ms: Option<Spanned<i64>>,
    timeout_ms: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [table.<name>] section")]
struct Section {
    ttl: Option<Spanned<i64>>,
    feed: Option<FeedMode>,
    lock: Option<bool>,
    #[serde(default)]
    on_change: OnChange,
    #[serde(default)]
    preload: bool,
    #[serde(default)]
    exclude: Vec<String>,
    #[serde(default)]
    write: WriteMode,
    #[serde(default)]
    id_owner: IdOwner,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The table, as a client would name it.
    pub spelled: String,
    pub line: usize,
    pub policy: Policy,
    pub preload: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub line: usize,
    pub select: Arc<Select>,
    pub ttl: Option<Duration>,
    pub depends_on: Option<Vec<String>>,
    pub max_stale: Option<Duration>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub entries: Vec<Entry>,
    pub queries: Arc<BTreeMap<String, Query>>,
}

impl Catalog {
    pub fn read(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(Self::default()) };
        let mut text = String::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text));
        match read {
            Ok(length) if length as u64 <= MOST_BYTES => Self::parse(&text),
            Ok(_) => Err(Code::Err.because(format!("the catalog is larger than {MOST_BYTES} bytes"))),
            Err(error) => Err(Code::Err.because(format!("cannot read the catalog as UTF-8 text: {error}"))),
        }
    }

    fn parse(text: &str) -> Result<Self, Error> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let line_at = |offset| 1 + line_ends.partition_point(|&end| end < offset);
        let file: File = toml::from_str(text)
            .map_err(|error| mistake(line_at(error.span().map_or(0, |span| span.start)), error.message()))?;
        let number = |name: &str, value: Option<Spanned<i64>>, range: RangeInclusive<u64>, unit: &str| {
            let checked = value.map(|value| {
                let problem = format!("{name} must be from {} to {} {unit}", range.start(), range.end());
                let number = u64::try_from(*value.get_ref()).ok().filter(|number| range.contains(number));
                number.ok_or_else(|| mistake(line_at(value.span().start), &problem))
            });
            checked.transpose()
        };
        let ttl = |ttl| Ok::<_, Error>(number("ttl", ttl, 0..=TEN_YEARS, "seconds")?.map(Duration::from_secs));
        let queries = file.query.into_iter().map(|(name, section)| {
            let max_stale = number("max_stale_ms", section.max_stale_ms, 1..=TEN_YEARS * 1000, "milliseconds")?;
            let query = Query {
                line: line_at(name.span().start),
                select: Arc::default(),
                ttl: ttl(section.ttl)?,
                depends_on: section.depends_on,
                max_stale: max_stale.map(Duration::from_millis),
                timeout: number("timeout_ms", section.timeout_ms, TIMEOUTS_MS, "milliseconds")?
                    .map(Duration::from_millis),
            };
            let name = name.into_inner();
            let select = query.parse(&name, &section.sql).map_err(|problem| query.mistake(&name, &problem))?;
            Ok((name, Query { select: Arc::new(select), ..query }))
        });
        let queries = Arc::new(queries.collect::<Result<_, Error>>()?);
        let entries = file.table.into_iter().map(|(name, section)| {
            let ttl = ttl(section.ttl)?;
            let Section { feed, lock, on_change, preload, exclude, write, id_owner, .. } = section;
            if id_owner == IdOwner::Redis && write != WriteMode::Behind {
                return Err(mistake(line_at(name.span().start), "id_owner = \"redis\" needs write = \"behind\""));
            }
            let policy = Policy { ttl, feed, never_locks: lock == Some(false), on_change, exclude, write, id_owner };
            Ok(Entry { line: line_at(name.span().start), spelled: name.into_inner(), policy, preload })
        });
        Ok(Self { entries: entries.collect::<Result<_, Error>>()?, queries })
    }

    /// Each entry with the table that it names. Fails if one cannot be served, or is named twice.
    pub fn resolve(&self, scope: &Scope) -> Result<Tables, Error> {
        let mut tables = BTreeMap::new();
        for entry in &self.entries {
            let name = scope.resolve(entry.spelled.as_bytes()).map_err(|error| entry.mistake(&error.message))?;
            if let Some(twin) = tables.insert(name, entry.clone()) {
                return Err(entry.mistake(&format!("this is the same table as on line {}", twin.line)));
            }
        }
        let by_lowercase = tables.keys().rev().map(|name| (name.lowercase(), name.clone())).collect();
        Ok(Tables(tables, by_lowercase))
    }

    pub fn wants_feed(&self, wanted: impl Fn(FeedMode) -> bool) -> bool {
        self.entries.iter().any(|entry| entry.policy.feed.is_some_and(&wanted))
    }
}

/// A catalog's entries by table, and those tables by their names in lower case.
#[derive(Default)]
pub struct Tables(pub BTreeMap<TableName, Entry>, HashMap<TableName, TableName>);

impl Tables {
    /// An entry in another letter case counts if there is no exact one, so that `exclude` errs on the safe side.
    pub fn get(&self, name: &TableName) -> Option<&Entry> {
        self.0.get(name).or_else(|| self.0.get(self.1.get(&name.lowercase())?))
    }

    pub fn excludes_anything(&self) -> bool {
        self.0.values().any(|entry| !entry.policy.exclude.is_empty())
    }

    pub fn policy(&self, name: &TableName) -> Policy {
        self.get(name).map(|entry| entry.policy.clone()).unwrap_or_default()
    }
}

impl Entry {
    pub fn mistake(&self, problem: &str) -> Error {
        mistake(self.line, problem)
    }
}

impl Query {
    fn parse(&self, name: &str, sql: &str) -> Result<Select, String> {
        if name.is_empty() {
            return Err("it has no name".into());
        }
        let select = Select::parse(sql)?;
        self.check_volatility(select.volatile.as_deref(), select.stored_function.as_deref()).map(|()| select)
    }

    /// `volatile` can change by itself, and `opaque` may read tables that are not known.
    pub fn check_volatility(&self, volatile: Option<&str>, opaque: Option<&str>) -> Result<(), String> {
        match (volatile, opaque) {
            _ if self.max_stale.is_some() || self.depends_on.is_some() => Ok(()),
            (Some(what), _) => {
                Err(format!("it uses {what}, which can change with no table changing; set max_stale_ms"))
            }
            (_, Some(what)) => {
                Err(format!("it uses {what}, which may read any table; list those in depends_on, or set max_stale_ms"))
            }
            _ => Ok(()),
        }
    }

    /// Whether results of the two are the same, wherever in the file they stand.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { line: self.line, ..other.clone() }
    }

    pub fn mistake(&self, name: &str, problem: &str) -> Error {
        mistake(self.line, &format!("query {} is refused: {problem}", shown(name)))
    }
}

fn mistake(line: usize, problem: &str) -> Error {
    Error { is_in_catalog: true, ..Code::Err.because(format!("catalog line {line}: {problem}")) }
}
