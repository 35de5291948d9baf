//! A catalog that has been read, and how it differs from the one in force. A large one takes long, so RELOAD has a
//! worker build this.

use std::sync::Arc;

use crate::base::error::Result;
use crate::base::{HashMap, HashSet};
use crate::config::Settings;
use crate::config::catalog::{Catalog, Entry, Query, Tables};
use crate::mysql::definitions::Blueprint;
use crate::schema::{Definition, Name, Origin, Policy, TableName};

pub struct Candidate {
    /// The catalog that it was compared with.
    pub base: Arc<Catalog>,
    pub catalog: Arc<Catalog>,
    /// `None` while there is no URL.
    pub blueprint: Option<Arc<Blueprint>>,
    pub changes: Arc<Changes>,
    /// Whether it excludes a column that `base` does not.
    pub excludes_more: bool,
    /// Its tables, and then its queries.
    pub names: Vec<Name>,
}

/// Tables are named in lower case, because an entry applies to its table in any letter case.
#[derive(Default)]
pub struct Changes {
    /// Those that were added, altered or removed.
    queries: HashSet<String>,
    policies: HashSet<TableName>,
    excludes: HashSet<TableName>,
}

impl Candidate {
    /// Reads the catalog that the settings name, and checks what can be checked without MySQL.
    pub fn read(settings: &Settings, base: Arc<Catalog>) -> Result<Self> {
        let catalog = Arc::new(Catalog::read(settings.catalog.as_deref())?);
        let blueprint = Blueprint::new(settings, &catalog)?.map(Arc::new);
        let (mut changes, mut names) = (Changes::default(), Vec::new());
        if let Some(new) = &blueprint {
            // Under other settings `base` may not resolve, but those drop everything anyway.
            changes = Changes::between(&base, &base.resolve(&new.scope).unwrap_or_default(), new);
            names.extend(new.tables.0.keys().cloned().map(Name::Table));
            names.extend(new.queries.keys().cloned().map(Name::Query));
        }
        let known: HashMap<_, _> = base.entries.iter().map(|old| (&old.spelled, &old.policy.exclude)).collect();
        let is_new =
            |new: &Entry| !new.policy.exclude.is_empty() && known.get(&new.spelled) != Some(&&new.policy.exclude);
        let excludes_more = catalog.entries.iter().any(is_new);
        Ok(Self { base, catalog, blueprint, changes: Arc::new(changes), excludes_more, names })
    }
}

impl Changes {
    fn between(old: &Catalog, old_tables: &Tables, new: &Blueprint) -> Self {
        let is_kept = |name: &String| {
            old.queries.get(name).zip(new.queries.get(name)).is_some_and(|(old, new)| Query::is_like(old, new))
        };
        let differing = |differ: fn(Policy, Policy) -> bool| {
            let names = old_tables.0.keys().chain(new.tables.0.keys());
            let names = names.filter(|name| differ(old_tables.policy(name), new.tables.policy(name)));
            names.map(TableName::lowercase).collect()
        };
        Self {
            queries: old.queries.keys().chain(new.queries.keys()).filter(|name| !is_kept(name)).cloned().collect(),
            policies: differing(|old, new| old != new),
            excludes: differing(|old, new| old.exclude != new.exclude),
        }
    }

    /// Whether a definition that is loaded has to go.
    pub fn outdate(&self, def: &Definition) -> bool {
        match def {
            Definition::Table(table) => lists(&self.policies, &table.name),
            Definition::Query(query) => {
                let may_read_unseen = !query.views.is_empty() || query.backing.hidden.is_some();
                self.queries.contains(&query.name)
                    || (!self.excludes.is_empty()
                        && (may_read_unseen || query.sources().any(|name| lists(&self.excludes, name))))
            }
        }
    }

    /// Whether a definition that is being loaded from this may have to go.
    pub fn concern(&self, origin: Origin) -> bool {
        match origin {
            Origin::Table(name) => lists(&self.policies, name),
            Origin::Query(name) => self.queries.contains(name) || !self.excludes.is_empty(),
            Origin::Routines => false,
        }
    }
}

fn lists(tables: &HashSet<TableName>, name: &TableName) -> bool {
    !tables.is_empty() && tables.contains(&name.lowercase())
}
