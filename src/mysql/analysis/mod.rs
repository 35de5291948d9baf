//! Works out, when a query is loaded, which rows of each table its results can depend on.
//!
//! Each table gets a filter. Rows that fail it could all be deleted without changing a result, whatever the other
//! tables hold. A filter may refer to the rows that pass in one other table, so joins form chains.

mod chains;
mod facts;
mod names;
mod relations;

pub use self::facts::Mode;
use self::facts::{Fact, Finder};
use self::names::{Names, Read, Reads};
pub use self::relations::{Relation, Statement, Table, used_columns};
use crate::schema::{
    Casing, Collation, Comparand, Comparison, Dependency, Filter, KeyType, Page, PageOrder, QueryDef, Term, TextType,
    sql,
};
use crate::select::{Formula, Order};

/// Fills in the query's template, parameters, dependencies and page.
pub fn analyse(statement: &Statement, mode: Mode, query: &mut QueryDef) {
    let mut reads = Reads::default();
    let names = Names::new(statement, false, &mut reads);
    let finder = Finder { names: &names, reads: &reads.all, mode };
    let (has_full_text, mut facts) = (has_full_text(&names), Vec::new());
    (query.template, query.parameters) = (statement.select.template.clone(), parameter_types(&names, query));
    if !has_full_text {
        finder.find(&mut facts);
    }
    let facts = Fact::All(facts);
    if !has_full_text && !query.is_timed {
        query.page = page(&finder, &facts, query);
    }
    let order = query.page.as_ref().and_then(|page| page.order.as_ref());
    for (index, (filter, may_be_looked_up)) in chains::choose(&reads.all, &facts, order).into_iter().enumerate() {
        let read = &reads.all[index];
        let filter = without_cleared_terms(filter, read, query);
        let why = match (has_full_text, facts.parents_of(index).is_empty()) {
            (true, _) => "a full-text search ranks each row against all others",
            (false, false) => "it is joined only to tables that no parameter limits",
            (false, true) => "no `column = ?`, range or equi-join is known to limit its rows",
        };
        let whole = read.table.as_a_whole(read.used.clone(), why);
        let paged =
            order.and_then(|order| order.columns.iter().find(|(own, key)| *own == index && key.facet.is_ordered()));
        let explanation = match (explain(&filter, &reads.all), paged) {
            _ if !whole.is_decodable => "whole table: the binlog does not tell the length of its values".into(),
            (Some(rows), None) => rows,
            (Some(rows), Some((_, key))) => format!("{rows}, up to the last {} of a full page", key.name),
            (None, Some((_, key))) => format!("precise: rows up to the last {} of a full page", key.name),
            (None, None) => whole.explanation.clone(),
        };
        let row_key =
            read.table.integer_key().filter(|_| may_be_looked_up && whole.is_decodable && whole.used.is_some());
        query.dependencies.push(Dependency { filter, may_be_looked_up, row_key, explanation, ..whole });
    }
    query.dependencies.extend(reads.beyond);
}

fn has_full_text(names: &Names) -> bool {
    names.select().has_full_text || names.views.iter().any(has_full_text)
}

/// A row that a foreign key's SET NULL would bring into a result has to count before that, or its parent is not noted.
/// An alternative that would be left without a limit keeps its terms, and depends on all parents instead.
fn without_cleared_terms(mut filter: Filter, read: &Read, query: &QueryDef) -> Filter {
    let keys = || query.backing.foreign_keys.iter().filter(|key| key.child == read.table.name);
    let stays = |term: &Term| !keys().any(|key| key.may_clear_for(term));
    for terms in &mut filter.alternatives {
        if terms.iter().any(|term| stays(term) && term.tells_results_apart()) {
            terms.retain(stays);
        }
    }
    filter
}

/// `None` if any row may matter.
fn explain(filter: &Filter, reads: &[Read]) -> Option<String> {
    const MOST_SHOWN: usize = 4;
    let mut alternatives = Vec::new();
    for terms in &filter.alternatives {
        let terms: Vec<String> =
            terms.iter().filter_map(|term| term.describe(|read| reads[read].alias.into())).collect();
        let text = (!terms.is_empty()).then(|| terms.join(" and "))?;
        if !alternatives.contains(&text) {
            alternatives.push(text);
        }
    }
    if alternatives.len() > MOST_SHOWN {
        let more = format!("{} more alternatives", alternatives.len() - MOST_SHOWN + 1);
        alternatives.splice(MOST_SHOWN - 1.., [more]);
    }
    Some(format!("precise: rows with {}", alternatives.join(" or ")))
}

/// A parameter is read like an id if it counts rows, or stands in a `column = ?` that all of a table's rows must meet.
/// In a client's statement it stays as it was written.
fn parameter_types(names: &Names, query: &QueryDef) -> Vec<Option<(KeyType, String)>> {
    let select = names.select();
    let mut parameters = vec![None; select.template.parameters()];
    for &index in &select.counts {
        parameters[index] = Some((KeyType::Integer { bytes: 8, unsigned: true }, "LIMIT".into()));
    }
    for condition in select.conditions.iter().filter(|_| query.shape().is_none()) {
        let mut open = vec![&condition.formula];
        while let Some(formula) = open.pop() {
            match formula {
                Formula::All(parts) => open.extend(parts),
                Formula::Compare(name, Comparison::Equal(Comparand::Parameter(index))) if name.is_plain() => {
                    let place = names.resolve(name).filter(|place| {
                        let is_direct = matches!(names.statement.relations[place.source], Relation::Table(_));
                        is_direct && condition.limits.contains(&place.source) && place.column.generation.is_empty()
                    });
                    let Some(column) = place.map(|place| place.column) else { continue };
                    let what = format!("column '{}' ({})", column.name, column.sql_type);
                    parameters[*index] = column.key_type().filter(is_read_like_an_id).map(|kind| (kind, what));
                }
                _ => {}
            }
        }
    }
    parameters
}

fn is_read_like_an_id(kind: &KeyType) -> bool {
    use KeyType::{Bit, Double, Float, Text, Timestamp};
    !matches!(kind, Float | Double | Timestamp { .. } | Bit { .. } | Text(_, Collation::Unknown))
}

/// Also makes the query's template select the column that orders the page.
fn page(finder: &Finder, facts: &Fact, query: &mut QueryDef) -> Option<Page> {
    let (names, select) = (finder.names, finder.names.select());
    let block = Some(&select.blocks[select.main_block?]).filter(|block| !block.combines_rows && !block.is_distinct)?;
    let limit = select.limit.as_ref()?;
    let page = Page { count: limit.count.clone(), offset: limit.offset.clone(), order: None };
    let (name, is_descending) = match &limit.order {
        Order::Unordered => return Some(page),
        Order::Column { name, is_descending } => (name, *is_descending),
        Order::Expression => return None,
    };
    let place = names.resolve_in_order(block, name)?;
    let key = finder.subject(&place)?;
    // An ENUM or a SET is sorted by its number, and compared by its text.
    let sorts_as_it_compares = matches!(key.facet.kind, KeyType::Text(TextType::Characters { .. }, _))
        || (key.facet.is_ordered() && key.facet.kind != KeyType::Float);
    let alias = &select.sources[place.source].alias;
    let namesakes = select.sources[block.sources.clone()].iter().filter(|own| own.alias.eq_ignore_ascii_case(alias));
    let is_direct =
        place.takes_conditions && place.casing == Casing::AsStored && !names.is_optional(&place, usize::MAX);
    if !sorts_as_it_compares || !is_direct || namesakes.count() != 1 {
        return None;
    }
    let mut columns = vec![(place.read, key.clone())];
    for read in 0..finder.reads.len() {
        let filter = facts.filter_for(read, Some(place.read));
        let is_common = |term: &&Term| filter.alternatives.iter().all(|terms| terms.contains(term));
        columns.extend(filter.terms().filter(is_common).find_map(|term| match term {
            Term::Joined { subject, column, .. } if *column == key && subject.compares_like(&key) => {
                (!subject.is_recollated).then(|| (read, subject.clone()))
            }
            _ => None,
        }));
    }
    let selected = format!(", {}.{} AS mycache_order ", sql::identifier(alias), sql::identifier(place.name));
    query.template.insert(select.end_of_columns?, &selected);
    Some(Page { order: Some(PageOrder { columns, is_descending, is_nullable: place.column.is_nullable }), ..page })
}
