//! Works out which changes in other tables cascade into a table.
//!
//! The facts come from `SHOW CREATE TABLE`: MariaDB's `information_schema` hides foreign keys from an account that
//! has only SELECT, and says nothing about having done so.

use std::collections::{BTreeMap, HashMap};

use super::Session;
use super::types::{self, ColumnInfo};
use crate::base::Problem;
use crate::base::error::Result;
use crate::schema::sql::{self, Lexer, Quoting, Token};
use crate::schema::{Cascade, Cause, ForeignKey, LinkedColumn, Reaction, Reference, TableName};

const NO_SUCH_TABLE: u16 = 1146;

/// A foreign key as its table's definition words it.
#[derive(Clone, Debug, PartialEq)]
struct Clause {
    columns: Vec<String>,
    parent: TableName,
    referenced: Vec<String>,
    on_delete: Reaction,
    on_update: Reaction,
}

/// For a table whose definition the account may not see. Any privilege on the whole table would show it.
pub fn hidden_table(session: &Session, name: &TableName) -> Problem {
    let what = format!("the account cannot see the foreign keys of {name}, so cascades would go unnoticed");
    Problem::new(what, session.account.grant("REFERENCES", &sql::table(name)))
}

/// The table's definition, or `None` if the account may not see it. A missing table has an empty one.
pub fn show_create(session: &mut Session, name: &TableName) -> Result<Option<String>> {
    match session.record(&format!("SHOW CREATE TABLE {}", sql::table(name))) {
        Ok(record) => Ok(Some(record.text(1))),
        Err(error) if error.number == Some(NO_SUCH_TABLE) => Ok(Some(String::new())),
        Err(error) if error.is_missing_or_denied() => Ok(None),
        Err(error) => Err(error),
    }
}

/// All of the table's foreign keys, or `None` if the account may not see them.
pub fn references(session: &mut Session, name: &TableName) -> Result<Option<Vec<Reference>>> {
    let Some(definition) = show_create(session, name)? else { return Ok(None) };
    let references =
        parse(&definition, &name.database).into_iter().map(|Clause { columns, parent, referenced, .. }| Reference {
            columns,
            parent: if session.folds_names { parent.lowercase() } else { parent },
            referenced,
        });
    Ok(Some(references.collect()))
}

/// What foreign keys mean for one table.
#[derive(Default)]
pub struct Ancestry {
    /// Every change that can reach it, through any number of levels.
    pub cascades: Vec<Cascade>,
    /// The keys that carry them.
    pub foreign_keys: Vec<ForeignKey>,
    /// The ancestors' other cascading keys, whose parents have not been looked at.
    pub outer_keys: Vec<ForeignKey>,
    /// Set if the account may not see the definition of a table on the way.
    pub hidden: Option<Problem>,
    /// The definitions that were read, the table's own included.
    pub definitions: BTreeMap<TableName, String>,
}

pub fn ancestry(session: &mut Session, name: &TableName, definition: Option<String>) -> Result<Ancestry> {
    let Some(definition) = definition else {
        return Ok(Ancestry { hidden: Some(hidden_table(session, name)), ..Ancestry::default() });
    };
    let mut parents = HashMap::new();
    let (mut found, mut hidden) = (Vec::<Cascade>::new(), None);
    let mut definitions = BTreeMap::from([(name.clone(), definition.clone())]);
    let mut reaching = parse(&definition, &name.database);
    while let Some(mut key) = reaching.pop() {
        if key.on_delete == Reaction::Nothing && key.on_update == Reaction::Nothing {
            continue;
        }
        if session.folds_names {
            key.parent = key.parent.lowercase();
        }
        if !parents.contains_key(&key.parent) {
            let definition = show_create(session, &key.parent)?;
            if definition.is_none() {
                hidden = Some(hidden_table(session, &key.parent));
            }
            let definition = definitions.entry(key.parent.clone()).or_insert(definition.unwrap_or_default());
            let keys = parse(definition, &key.parent.database);
            parents.insert(key.parent.clone(), (keys, types::columns(session, &key.parent)?));
        }
        let (parent_keys, columns) = &parents[&key.parent];
        let update = |name: &String| {
            let column = columns.iter().find(|column| column.name.to_lowercase() == *name);
            let is_decodable = columns.iter().all(|column| column.is_decodable());
            Cause::Update {
                column: name.clone(),
                ordinal: column.filter(|_| is_decodable).map(|column| column.ordinal),
                is_automatic: column.is_none_or(|column| column.is_automatic()),
            }
        };
        let is_versioned = definitions[&key.parent].contains(" WITH SYSTEM VERSIONING");
        let deletes =
            (key.on_delete != Reaction::Nothing).then_some(Cause::Delete { is_logged_as_update: is_versioned });
        let updates = key.referenced.iter().filter(|_| key.on_update != Reaction::Nothing).map(update);
        for cause in deletes.into_iter().chain(updates) {
            let cascade = Cascade { parent: key.parent.clone(), cause };
            if !found.contains(&cascade) {
                reaching.extend(parent_keys.iter().map(|key| key.leading_to(&cascade.cause)));
                found.push(cascade);
            }
        }
    }
    let mut columns: HashMap<_, _> = parents.into_iter().map(|(name, (_, columns))| (name, columns)).collect();
    if !found.is_empty() && !columns.contains_key(name) {
        columns.insert(name.clone(), types::columns(session, name)?);
    }
    let (mut foreign_keys, mut outer_keys) = (Vec::new(), Vec::new());
    for (child, definition) in &definitions {
        for Clause { columns: own, parent, referenced, on_delete, on_update } in parse(definition, &child.database) {
            let parent = if session.folds_names { parent.lowercase() } else { parent };
            if on_delete == Reaction::Nothing && on_update == Reaction::Nothing {
                continue;
            }
            let is_ancestor = found.iter().any(|cascade| cascade.parent == parent);
            let columns_of = |table| columns.get(table).map_or(&[][..], Vec::as_slice);
            let (columns, referenced) = (link(&own, columns_of(child)), link(&referenced, columns_of(&parent)));
            let keys = if is_ancestor { &mut foreign_keys } else { &mut outer_keys };
            keys.push(ForeignKey { child: child.clone(), columns, parent, referenced, on_delete, on_update });
        }
    }
    Ok(Ancestry { cascades: found, foreign_keys, outer_keys, hidden, definitions })
}

/// Finds the columns with these `names` among `all` of a table's.
fn link(names: &[String], all: &[ColumnInfo]) -> Vec<LinkedColumn> {
    let is_decodable = all.iter().all(ColumnInfo::is_decodable);
    let linked = names.iter().map(|name| {
        let column = all.iter().find(|column| column.name.to_lowercase() == *name);
        LinkedColumn {
            name: name.clone(),
            facet: column.filter(|_| is_decodable).and_then(ColumnInfo::facet),
            is_readable: column.is_some_and(|column| column.is_readable),
            is_automatic: column.is_none_or(ColumnInfo::is_automatic),
        }
    });
    linked.collect()
}

impl Clause {
    /// This key with only the actions that bring about `effect` in its own table.
    fn leading_to(&self, effect: &Cause) -> Self {
        let (deletes, updates) = match effect {
            Cause::Delete { .. } => (self.on_delete == Reaction::Cascade, false),
            Cause::Update { column, .. } => {
                let writes_column = self.columns.contains(column);
                (writes_column && self.on_delete == Reaction::SetNull, writes_column)
            }
        };
        let keep = |action, kept| if kept { action } else { Reaction::Nothing };
        Self { on_delete: keep(self.on_delete, deletes), on_update: keep(self.on_update, updates), ..self.clone() }
    }
}

fn parse(definition: &str, database: &str) -> Vec<Clause> {
    let tokens: Vec<Token> = Lexer::new(definition.as_bytes(), Quoting::default()).collect();
    let clauses = tokens.split(|token| token.is("FOREIGN")).skip(1);
    clauses.filter_map(|clause| parse_clause(clause, database)).collect()
}

/// Reads `KEY (columns) REFERENCES [database.]table (columns) [ON DELETE action] [ON UPDATE action]`.
fn parse_clause(clause: &[Token], database: &str) -> Option<Clause> {
    let names = |tokens: &[Token]| -> Vec<String> {
        let quoted = tokens.iter().filter(|token| matches!(token, Token::Name(_)));
        quoted.filter_map(|token| Some(token.identifier()?.into_owned())).collect()
    };
    let lowercase = |tokens| names(tokens).iter().map(|name| name.to_lowercase()).collect();
    let mut pieces = clause.split(|token| matches!(token, Token::Symbol(b'(' | b')'))).skip(1);
    let (columns, parent, referenced, rest) = (pieces.next()?, pieces.next()?, pieces.next()?, pieces.next()?);
    let rest = rest.split(|token| *token == Token::Symbol(b',')).next()?;
    let action = |event| match rest.windows(2).find(|pair| pair[0].is(event)).map(|pair| pair[1]) {
        Some(word) if word.is("CASCADE") => Reaction::Cascade,
        Some(word) if word.is("SET") => Reaction::SetNull,
        _ => Reaction::Nothing,
    };
    let mut parent = names(parent);
    let table = parent.pop()?;
    Some(Clause {
        columns: lowercase(columns),
        parent: TableName::new(parent.pop().unwrap_or_else(|| database.to_owned()), table),
        referenced: lowercase(referenced),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
    })
}
