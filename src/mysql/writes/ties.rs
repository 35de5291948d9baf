//! Reads a table's unique indexes and foreign keys.

use std::collections::BTreeSet;

use crate::base::error::{Result, unless_refused};
use crate::mysql::{Session, definitions, foreign_keys, types};
use crate::schema::{TableName, Ties, UniqueKey};

pub fn read(session: &mut Session, table: &TableName) -> Result<Ties> {
    let references = foreign_keys::references(session, table)?;
    let Some(mut indexes) = unless_refused(definitions::indexes(session, table))? else { return Ok(Ties::hidden()) };
    let own_key = indexes.iter().position(|index| index.identifies_rows).map(|index| indexes.remove(index));
    let columns = types::columns(session, table)?;
    // An expression has no column name.
    let is_computed = |name: &String| columns.iter().find(|own| own.name == *name).is_none_or(|own| own.is_automatic());
    let unique_keys = indexes.into_iter().filter(|index| index.is_unique).map(|index| UniqueKey {
        columns: index.columns.iter().map(|name| name.to_lowercase()).collect(),
        has_prefix: !index.prefixed.is_empty(),
        is_computed: index.columns.iter().any(is_computed),
        index: index.name,
    });
    let mut ties = Ties {
        has_primary_key: own_key.is_some_and(|index| index.name == "PRIMARY"),
        unique_keys: unique_keys.collect(),
        is_hidden: references.is_none(),
        references: references.unwrap_or_default(),
        higher_references: Vec::new(),
    };
    let mut seen = BTreeSet::from([table.clone()]);
    loop {
        let mut parents = ties.ancestry().map(|reference| &reference.parent);
        let Some(parent) = parents.find(|parent| !seen.contains(parent)).cloned() else { break };
        drop(parents);
        ties.higher_references.extend(foreign_keys::references(session, &parent)?.unwrap_or_default());
        seen.insert(parent);
    }
    Ok(ties)
}
