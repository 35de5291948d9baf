//! Loads the shape of a client's statements. Unlike the catalog, a client may read only what is served.

use super::loader::{self, Loader};
use super::refusal;
use crate::base::error::{Error, Result};
use crate::mysql::ddl_race::despite_ddl;
use crate::mysql::definitions::Blueprint;
use crate::mysql::{Session, known_server};
use crate::schema::{QueryDef, QueryKind, Shape, key};

/// These bound the analysis, and keep MySQL far from the end of its own stack.
const DEEPEST_EXPRESSION: usize = 128;
const MOST_PARTS: usize = 64;

pub fn load(session: &mut Session, blueprint: &Blueprint, shape: &Shape) -> Result<QueryDef> {
    check_quoting(session, shape)?;
    despite_ddl(|| describe(session, blueprint, shape)).map_err(|error| {
        let refused = || Error {
            number: error.number,
            ..refusal(format!("the statement is not cached: {:.500}", error.message))
        };
        if error.is_outage() { error.clone() } else { refused() }
    })
}

/// Under other rules for quotes, part of a string in the shape could be SQL.
pub fn check_quoting(session: &Session, shape: &Shape) -> Result<()> {
    if session.application_quoting() == shape.quoting() { Ok(()) } else { Err(known_server::replaced()) }
}

fn describe(session: &mut Session, blueprint: &Blueprint, shape: &Shape) -> Result<QueryDef> {
    let select = loader::parse(session, shape.text())?;
    if select.depth > DEEPEST_EXPRESSION || select.blocks.len().max(select.sources.len()) > MOST_PARTS {
        return Err(refusal(format!(
            "it has an expression over {DEEPEST_EXPRESSION} deep, or over {MOST_PARTS} SELECTs or tables"
        )));
    }
    if let Some(what) = &select.volatile {
        return Err(changes_by_itself(what));
    }
    // Unlike `?`, a constant is accepted wherever the client's literal was, and equals itself in GROUP BY.
    let sample = select.template.render_exactly(|index| if select.counts.contains(&index) { "1" } else { "NULL" });
    let query = QueryDef {
        name: format!("sql.{}", shape.id()),
        kind: QueryKind::Shape(shape.clone()),
        stem: key::shape_stem(&blueprint.prefix, shape.id()),
        ..QueryDef::default()
    };
    let mut loader = Loader::analyse(session, blueprint, query, select)?;
    if let Some(what) = loader.volatile() {
        return Err(changes_by_itself(what));
    }
    if let Some(what) = loader.opaque() {
        return Err(refusal(format!("it uses {what}, which may read any table")));
    }
    // Last, because MySQL may evaluate parts of a statement that it prepares.
    let columns = loader.session().describe_as_application(&sample)?;
    let mut query = loader.finish(&columns);
    // The other names may have the sample's values in them.
    query.columns.iter_mut().filter(|(_, is_json)| !is_json).for_each(|(name, _)| name.clear());
    Ok(query)
}

fn changes_by_itself(what: &str) -> Error {
    refusal(format!("it uses {what}, which can change with no table changing"))
}
