//! Reads a catalog's SELECT without asking MySQL: whether it is acceptable, which tables it names, and which
//! conditions limit the rows of each that can matter.

mod blocks;
mod conditions;
mod dates;
mod dialect;
mod functions;
mod outputs;
pub mod shape;
mod words;

use std::fmt::Display;
use std::ops::Range;

use crate::base::error::shown;
use sqlparser::ast::{Statement, Visit};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

pub use self::conditions::{Formula, Membership, Operand, Piece};
pub use self::functions::{is_aggregate, is_common_function};
pub use self::outputs::{Limit, Order, Output};
use self::words::Words;
pub use self::words::{first_volatile, may_be_taken_for};
use crate::schema::sql::Quoting;
use crate::schema::{Casing, Template};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Select {
    /// The statement as the catalog has it.
    pub text: String,
    /// The statement to run, without the semicolons and comments at its end.
    pub template: Template,
    /// Everything in a FROM clause, at any depth. The sources of one clause are adjacent, in their order.
    pub sources: Vec<Source>,
    /// Each SELECT in it.
    pub blocks: Vec<Block>,
    /// The block that gives the statement's rows, unless several do.
    pub main_block: Option<usize>,
    /// The main block's limit.
    pub limit: Option<Limit>,
    /// The offset in the template at which the main block's columns end.
    pub end_of_columns: Option<usize>,
    pub conditions: Vec<Condition>,
    /// Whether a `Formula::Other` means what the statement does, whenever it is run.
    pub is_quotable: bool,
    /// Every word that may be a column, with the word before its dot. In lower case.
    pub mentions: Vec<(Option<String>, String)>,
    /// The parameters that count rows, as in LIMIT.
    pub counts: Vec<usize>,
    /// The first thing in it, such as `NOW()`, whose value can change while no table does.
    pub volatile: Option<String>,
    /// A function that is not built in, or not known to depend on its arguments alone.
    pub stored_function: Option<String>,
    /// The functions that are taken to be built in.
    pub built_ins: Vec<String>,
    /// Whether it has a full-text search, which ranks each row against all the others.
    pub has_full_text: bool,
    /// The names, in lower case, of the columns that it reads as dates. MySQL gives a TIME the date of today.
    pub dated: Vec<String>,
    /// How deep its expressions go. Servers make lists of AND and OR, so those do not count.
    pub depth: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    pub alias: String,
    /// The database, if one is given, and the name. A derived table has none.
    pub name: Option<(Option<String>, String)>,
    /// Whether a WITH clause defines the same name, in which case no such table need exist.
    pub may_be_cte: bool,
    /// Whether AS stands before its alias.
    pub has_as: bool,
    pub has_wildcard: bool,
    /// Whether it has a PARTITION clause.
    pub picks_partitions: bool,
    /// For a derived table that is one SELECT and keeps its columns' names: that block.
    pub block: Option<usize>,
    /// If an outer join may put NULLs in place of its row: the index of the first condition that sees them.
    pub optional_from: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub sources: Range<usize>,
    pub merging: Merging,
    pub outputs: Vec<Output>,
    /// The indexes of the conditions that hold in all its rows.
    pub filters: Vec<usize>,
    /// Whether it has grouping, aggregates or windows.
    pub combines_rows: bool,
    pub is_distinct: bool,
    pub has_limit: bool,
}

/// A WHERE, ON or USING clause. A row of one of the sources in `limits` cannot affect the result if it never satisfies
/// the formula.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub formula: Formula,
    pub limits: Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnName {
    pub qualifier: Option<String>,
    pub database: Option<String>,
    /// In lower case.
    pub column: String,
    pub casing: Casing,
    /// The sources among which MySQL looks first.
    pub scope: Range<usize>,
    pub merging: Merging,
}

/// Which source a bare name belongs to, where USING or NATURAL may have merged columns of that name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Merging {
    #[default]
    None,
    Leftmost,
    Unknown,
}

impl Block {
    /// Whether each row that passes its conditions becomes one row of its result.
    pub fn keeps_rows(&self) -> bool {
        !self.combines_rows && !self.is_distinct && !self.has_limit
    }
}

impl ColumnName {
    /// Whether no function is applied to the column.
    pub fn is_plain(&self) -> bool {
        self.casing == Casing::AsStored
    }
}

fn is_comment(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)))
}

impl Select {
    /// Fails with the reason why the statement is not acceptable.
    pub fn parse(sql: &str) -> Result<Self, String> {
        Self::parse_with(sql, Quoting::default())
    }

    /// `word` must be in lower case.
    pub fn has_word(&self, word: &str) -> bool {
        self.mentions.iter().any(|(_, own)| own == word)
    }

    /// The parser has keywords that MySQL lacks, and does not take one for a table's alias. Its columns would go unseen.
    fn missed_alias<'a>(&self, aliasings: &'a [(String, String)]) -> Option<&'a String> {
        let mut missed = aliasings.iter().filter(|&pair @ (table, alias)| {
            let is_named = |source: &&Source| source.name.as_ref().is_some_and(|(_, own)| own.to_lowercase() == *table);
            let sources = || self.sources.iter().filter(is_named);
            let found = || sources().filter(|source| !source.has_as && source.alias.to_lowercase() == *alias).count();
            sources().next().is_some() && found() < aliasings.iter().filter(|own| *own == pair).count()
        });
        missed.next().map(|(_, alias)| alias)
    }

    pub fn parse_with(sql: &str, quoting: Quoting) -> Result<Self, String> {
        let words = Words::scan(sql, quoting)?;
        let not_understood = |error: &dyn Display| format!("its SQL cannot be understood ({:.200})", error.to_string());
        let tokens = Tokenizer::new(&MySqlDialect {}, &words.numbered).tokenize_with_location();
        let tokens = tokens.map_err(|error| not_understood(&error))?;
        if !words.has_comment && tokens.iter().any(|own| is_comment(&own.token)) {
            return Err(not_understood(&"part of it looks like a comment"));
        }
        let mut parser = Parser::new(&MySqlDialect {}).with_tokens_with_locations(tokens);
        let statements = parser.parse_statements().map_err(|error| not_understood(&error))?;
        let [Statement::Query(query)] = &statements[..] else { return Err("it must be exactly one SELECT".into()) };
        let mut walk = blocks::Walk::default();
        if let Some(problem) = query.visit(&mut walk).break_value() {
            return Err(problem);
        }
        if walk.visited != words.selects {
            return Err("it has a subquery in a place where its tables cannot be found".into());
        }
        let found = walk.finish(query);
        if let Some(alias) = found.missed_alias(&words.aliasings) {
            return Err(not_understood(&format_args!("put AS before the alias {}", shown(alias))));
        }
        let volatile = found.volatile.clone().or(words.volatile);
        Ok(Self {
            text: sql.into(),
            template: words.template,
            counts: words.counts,
            mentions: words.mentions,
            end_of_columns: words.end_of_columns,
            is_quotable: !words.is_reworded && volatile.is_none() && found.stored_function.is_none(),
            volatile,
            ..found
        })
    }
}
