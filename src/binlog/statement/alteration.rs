//! DDL that has changed no row, and which definitions outlive it.

use super::filter;
use super::tokens::{CLOSE, DOT, OPEN, Stream, Tokens, after, column, list, until};
use crate::schema::sql::Quoting;
use crate::schema::sql::Token::{self, Symbol};
use crate::schema::{Definition, ForeignKey, QueryDef, TableDef, TableName, WriteMode};
use crate::select::is_aggregate;

/// Without one of these, an index decides at most the order of rows that ORDER BY leaves open. So do the server's
/// statistics, which change at any time.
const CHOOSING_WORDS: &[&str] = &[
    "LIMIT",
    "FETCH",
    "ROWNUM",
    "DISTINCT",
    "DISTINCTROW",
    "UNION",
    "GROUP",
    "MATCH",
    "OVER",
    "INDEX",
    "KEY",
    "GROUP_CONCAT",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
];
/// With one of these, even a query of one table can depend on its indexes.
const DEPENDENT_WORDS: &[&str] =
    &["SELECT", "DISTINCT", "DISTINCTROW", "GROUP", "HAVING", "UNION", "MATCH", "OVER", "INDEX", "KEY"];

#[derive(Debug)]
pub struct Alteration {
    pub table: TableName,
    /// What `Backing::table_digests` would have for the table now.
    pub digest: u64,
    pub changes_indexes: bool,
    pub drops_indexes: bool,
    /// The columns, in lower case, of each index that tells all of the table's rows apart. The table's key leads.
    pub keys: Vec<Vec<String>>,
    /// The same for each unique index.
    pub unique_indexes: Vec<Vec<String>>,
}

impl Alteration {
    /// Whether a definition that is made from the table is still right, and its entries too.
    pub fn keeps(&self, def: &Definition) -> bool {
        let may_differ = |query: &QueryDef| {
            if let Some(plan) = query.find_plan() {
                return self.drops_indexes && plan.find.table == self.table;
            }
            let sql = query.template.render(|_| "?");
            query.dependencies.iter().any(|own| own.table == self.table)
                && (!query.views.is_empty() || (may_choose_rows(&sql) && !is_determined(&sql, &self.keys)))
        };
        // Cascades are traced on the grounds that what a foreign key refers to is unique.
        let may_lose_uniqueness = |key: &ForeignKey| {
            let is_referenced = |name: &String| key.referenced.iter().any(|column| column.name == *name);
            key.parent == self.table && !self.keys.first().is_some_and(|own| own.iter().all(is_referenced))
        };
        // Queued writes are ordered by the unique indexes.
        let gains_tie = |def: &TableDef| {
            let is_known = |index: &Vec<String>| {
                self.keys.first() == Some(index) || def.ties.unique_keys.iter().any(|key| key.columns == *index)
            };
            def.name == self.table && def.policy.write == WriteMode::Behind && !self.unique_indexes.iter().all(is_known)
        };
        let is_outdated = def.as_table().is_some_and(|def| gains_tie(def))
            || (self.drops_indexes && def.backing().foreign_keys.iter().any(may_lose_uniqueness))
            || (self.changes_indexes && def.as_query().is_some_and(|query| may_differ(query)));
        def.backing().table_digests.get(&self.table) == Some(&self.digest) && !is_outdated
    }
}

/// Whether the index that the server picks may decide which rows or values a query gives, or whether it runs.
fn may_choose_rows(sql: &str) -> bool {
    let tokens = Stream::new(sql.as_bytes(), Quoting::default(), "").rest();
    sql.contains('\\')
        || tokens.is_none_or(|tokens| {
            tokens.iter().any(|token| token.is_any(CHOOSING_WORDS)) || may_have_loose_column(&tokens)
        })
}

/// Beside an aggregate without GROUP BY, a column has the value of whichever row is read first.
fn may_have_loose_column(tokens: Tokens) -> bool {
    let aggregates = |name: &Token| name.identifier().is_some_and(|name| is_aggregate(&name));
    let selected = until(after(tokens, &["SELECT"]).unwrap_or_default(), &["FROM"]).0;
    let is_one_aggregate = |item: &Tokens| {
        let after_call = item.rsplit(|token| *token == CLOSE).next().unwrap_or_default();
        matches!(item, [name, OPEN, ..] if aggregates(name))
            && !after_call.iter().any(|token| matches!(token, Symbol(_)))
    };
    tokens.windows(2).any(|pair| pair[1] == OPEN && aggregates(&pair[0]))
        && !list(selected).iter().all(is_one_aggregate)
}

/// Whether a query's result is the same whichever index the server picks. That is known of a query of one table which
/// counts its rows, finds one by a key, or sorts them by a key.
fn is_determined(sql: &str, keys: &[Vec<String>]) -> bool {
    let tokens = Stream::new(sql.as_bytes(), Quoting::default(), "").rest().unwrap_or_default();
    let Some(rest) = after(&tokens, &["SELECT"]) else { return false };
    let (selected, rest) = until(rest, &["FROM"]);
    let (from, rest) = until(rest, &["WHERE", "ORDER", "LIMIT"]);
    let is_one_table = matches!(from, [_, _] | [_, _, _] | [_, _, DOT, _] | [_, _, DOT, _, _])
        || matches!(from, [_, _, word, _] | [_, _, DOT, _, word, _] if word.is("AS"));
    if !is_one_table || sql.contains('\\') || tokens[1..].iter().any(|token| token.is_any(DEPENDENT_WORDS)) {
        return false;
    }
    if selected.contains(&OPEN) {
        return matches!(selected, [count, OPEN, _, CLOSE, alias @ ..] if count.is("COUNT") && list(alias).len() == 1 && alias.len() <= 2);
    }
    let mut fixed = sorted_by(selected, rest);
    if let [equalities] = &filter::alternatives(rest)[..] {
        let with_parameter = equalities.iter().filter(|own| own.value == [Symbol(b'?')]);
        fixed.extend(with_parameter.map(|own| own.column.to_string()));
    }
    keys.iter().any(|key| key.iter().all(|name| fixed.contains(name)))
}

/// The columns in ORDER BY, less the names that may be aliases.
fn sorted_by(selected: Tokens, rest: Tokens) -> Vec<String> {
    let Some(order) = after(until(rest, &["ORDER"]).1, &["ORDER", "BY"]) else { return Vec::new() };
    let aliased = list(selected).into_iter().filter(|item| column(item).is_none()).filter_map(|item| item.last());
    let aliases: Vec<String> =
        aliased.filter_map(|last| Some(last.text().or(last.identifier().map(String::from))?.to_lowercase())).collect();
    let names = list(until(order, &["LIMIT"]).0).into_iter().filter_map(|item| column(until(item, &["ASC", "DESC"]).0));
    names.filter(|name| !aliases.contains(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_determined_only_if_no_index_can_reorder_it() {
        let is = |sql| is_determined(sql, &[vec!["id".into()]]);
        for sql in [
            "SELECT * FROM t WHERE id = ?",
            "SELECT a.v FROM app.t AS a WHERE v > ? ORDER BY v DESC, a.id LIMIT 3",
            "SELECT COUNT(*) AS n FROM t WHERE v = ?",
        ] {
            assert!(is(sql), "{sql}");
        }
        for sql in [
            "SELECT * FROM t WHERE v = ?",
            "SELECT * FROM t WHERE id = ? OR id = ?",
            "SELECT * FROM t ORDER BY v LIMIT 3",
            "SELECT v AS id, w FROM t ORDER BY id",
            "SELECT * FROM t, u WHERE t.id = ?",
            "SELECT * FROM t FORCE INDEX (v) WHERE id = ?",
            "SELECT COUNT(*), v FROM t",
            "SELECT GROUP_CONCAT(v) FROM t ORDER BY id",
        ] {
            assert!(!is(sql), "{sql}");
        }
    }
}
