//! Loads a catalog's query.

use super::loader::{self, Loader};
use super::refusal;
use crate::base::error::{Code, Error, Result, shown};
use crate::config::catalog::Query;
use crate::mysql::Session;
use crate::mysql::ddl_race::despite_ddl;
use crate::mysql::definitions::Blueprint;
use crate::schema::{QueryDef, key};

pub fn load(session: &mut Session, blueprint: &Blueprint, name: &str) -> Result<QueryDef> {
    let entry = blueprint.query(name.as_bytes())?;
    despite_ddl(|| describe(session, blueprint, name, entry)).map_err(|error| {
        if error.is_outage() { error } else { Error { code: Code::NoQuery, ..entry.mistake(name, &error.message) } }
    })
}

fn describe(session: &mut Session, blueprint: &Blueprint, name: &str, entry: &Query) -> Result<QueryDef> {
    let select = loader::parse(session, &entry.select.text)?;
    let columns = session.describe_as_application(&select.template.render(|_| "?"))?;
    let mut names: Vec<String> = columns.iter().map(|column| column.name_str().to_lowercase()).collect();
    names.sort();
    if let Some(twins) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(refusal(format!("two columns are named {}; give one another name with AS", shown(&twins[0]))));
    }
    let query = QueryDef {
        name: name.into(),
        stem: key::query_stem(&blueprint.prefix, name.as_bytes()),
        ttl: entry.max_stale.into_iter().chain(entry.ttl.filter(|ttl| !ttl.is_zero())).min().or(entry.ttl),
        timeout: entry.timeout,
        is_timed: entry.max_stale.is_some(),
        ..QueryDef::default()
    };
    let mut loader = Loader::analyse(session, blueprint, query, select)?;
    for spelled in entry.depends_on.iter().flatten() {
        loader.add_declared(&blueprint.scope.split(spelled))?;
    }
    entry.check_volatility(loader.volatile(), loader.opaque()).map_err(refusal)?;
    Ok(loader.finish(&columns))
}
