//! The catalog: a TOML file of what is set per table.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use crate::error::{Code, Error};
use crate::model::{OnChange, Policy, Scope, TableName};
use crate::settings::{FeedMode, TEN_YEARS};

const MOST_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    table: BTreeMap<Spanned<String>, Section>,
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The table, as a client would name it.
    pub spelled: String,
    pub line: usize,
    pub policy: Policy,
    pub preload: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub entries: Vec<Entry>,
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
        let entries = file.table.into_iter().map(|(name, section)| {
            let ttl = section.ttl.map(|ttl| {
                let seconds = u64::try_from(*ttl.get_ref()).ok().filter(|&seconds| seconds <= TEN_YEARS);
                let problem =
                    || mistake(line_at(ttl.span().start), &format!("ttl must be from 0 to {TEN_YEARS} seconds"));
                seconds.map(Duration::from_secs).ok_or_else(problem)
            });
            let Section { feed, lock, on_change, preload, exclude, .. } = section;
            let policy = Policy { ttl: ttl.transpose()?, feed, never_locks: lock == Some(false), on_change, exclude };
            Ok(Entry { line: line_at(name.span().start), spelled: name.into_inner(), policy, preload })
        });
        Ok(Self { entries: entries.collect::<Result<_, Error>>()? })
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
        Ok(Tables(tables))
    }

    pub fn wants_feed(&self, wanted: impl Fn(FeedMode) -> bool) -> bool {
        self.entries.iter().any(|entry| entry.policy.feed.is_some_and(&wanted))
    }
}

/// A catalog's entries by table.
#[derive(Default)]
pub struct Tables(pub BTreeMap<TableName, Entry>);

impl Tables {
    /// An entry in another letter case counts if there is no exact one, so that `exclude` errs on the safe side.
    pub fn get(&self, name: &TableName) -> Option<&Entry> {
        let in_any_case =
            || self.0.iter().find(|(listed, _)| listed.lowercase() == name.lowercase()).map(|(_, entry)| entry);
        self.0.get(name).or_else(in_any_case)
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

fn mistake(line: usize, problem: &str) -> Error {
    Code::Err.because(format!("catalog line {line}: {problem}"))
}
