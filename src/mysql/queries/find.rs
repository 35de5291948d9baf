//! Loads a FIND: picks its index, and has the query that it amounts to analysed.

use super::loader::Loader;
use crate::base::error::{Code, Error, Result, shown};
use crate::mysql::ddl_race::despite_ddl;
use crate::mysql::definitions::{self, Blueprint, Index};
use crate::mysql::{Session, types};
use crate::schema::{Find, FindPlan, JsonForm, KeyType, QueryDef, QueryKind, TableDef, key, sql};
use crate::select::Select;

pub fn load(session: &mut Session, blueprint: &Blueprint, find: &Find) -> Result<QueryDef> {
    despite_ddl(|| describe(session, blueprint, find))
}

fn describe(session: &mut Session, blueprint: &Blueprint, find: &Find) -> Result<QueryDef> {
    let table = definitions::load_table(session, blueprint, &find.table)?;
    let matched: Vec<usize> = find.columns.iter().map(|name| table.column(name.as_bytes())).collect::<Result<_>>()?;
    let described = types::columns(session, &table.name)?;
    let facet_of = |&column: &usize| {
        let facet = described.iter().find(|own| own.name == table.columns[column].name)?.facet()?;
        (!matches!(facet.kind, KeyType::Float | KeyType::Timestamp { .. })).then_some((column, facet))
    };
    let facets = matched.iter().map(facet_of).collect();
    let plan = FindPlan { facets, ..plan(&table, find, &definitions::indexes(session, &table.name)?)? };
    let conditions: Vec<String> = find.columns.iter().map(|name| format!("{} = ?", sql::identifier(name))).collect();
    let text = format!("SELECT {} FROM {} WHERE {}", plan.selected, sql::table(&table.name), conditions.join(" AND "));
    let query = QueryDef {
        name: format!("{}.by.{}", table.label, find.columns.join(",")),
        kind: QueryKind::Find(plan.into()),
        stem: key::find_stem(&blueprint.prefix, &table.label, find.columns.iter().map(String::as_str)),
        ttl: table.policy.ttl,
        ..QueryDef::default()
    };
    let select = Select::parse(&text).map_err(|problem| Code::NoTable.because(problem))?;
    let mut query = Loader::analyse(session, blueprint, query, select)?.finish(&[]);
    // Values are read and given as GET reads ids and gives rows.
    let describe =
        |&column: &usize| format!("column {} ({})", shown(&table.columns[column].name), table.rules[column].sql_type);
    query.parameters = matched.iter().map(|column| Some((table.kind_of(*column)?.clone(), describe(column)))).collect();
    query.columns =
        table.columns.iter().map(|column| (column.name.clone(), column.json == JsonForm::Embedded)).collect();
    query.backing.volatility = table.backing.volatility;
    Ok(query)
}

fn plan(table: &TableDef, find: &Find, indexes: &[Index]) -> Result<FindPlan> {
    let count = find.columns.len();
    let is_led = |index: &&Index| {
        let leading = index.columns.get(..count);
        index.finds_values && leading.is_some_and(|leading| find.columns.iter().all(|name| leading.contains(name)))
    };
    // In an index of just these columns, the rows of a value are in the order of their keys.
    let index =
        indexes.iter().filter(is_led).min_by_key(|index| (index.columns.len(), !index.is_unique, index.prefixed.len()));
    let index = index.ok_or_else(|| no_index(table, find))?;
    let quoted = |names: &mut dyn Iterator<Item = &str>| names.map(sql::identifier).collect::<Vec<_>>().join(", ");
    let mut order = index.columns[..count].iter().map(String::as_str).chain(table.key_names());
    Ok(FindPlan {
        find: find.clone(),
        selected: quoted(&mut table.columns.iter().map(|column| column.name.as_str())),
        index: index.name.clone(),
        order: quoted(&mut order),
        facets: None,
        is_unique: index.is_unique && index.columns.len() == count,
    })
}

fn no_index(table: &TableDef, find: &Find) -> Error {
    let (label, columns) = (shown(&table.label), shown(find.columns.join(",")));
    Code::NoIndex.because(format!("no index of table {label} starts with {columns}; FIND would have to scan the table"))
}
