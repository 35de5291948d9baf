//! Reads a WHERE or ON clause as a formula that every row which passes the clause satisfies.
//!
//! What is not understood counts as true, so the formula may let more rows through than the clause, and never fewer.

use std::ops::{ControlFlow, Range};

use sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, Query, UnaryOperator, Value,
};

use super::dialect::UNREAD;
use super::words::{has_bare_alternative, has_word};
use super::{ColumnName, Merging};
use crate::schema::{Casing, Comparand, Comparison};

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    All(Vec<Self>),
    Any(Vec<Self>),
    Compare(ColumnName, Comparison),
    /// Two columns are equal.
    Same(ColumnName, ColumnName),
    /// The block with this index has a row.
    Exists(usize),
    /// The members, where they are understood, are compared with the block's outputs.
    Among {
        members: Vec<Option<Operand>>,
        block: usize,
        how: Membership,
    },
    /// Any other condition without a subquery.
    Other(Vec<Piece>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    In,
    NotIn,
    /// `= (SELECT ...)`, which fails if there is a second row.
    Only,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Value(Comparand),
    Column(ColumnName),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Sql(String),
    Parameter(usize),
    Column(ColumnName),
}

/// Copying a term takes stack for each operator in it, so a longer one counts as true.
const LONGEST_OTHER: usize = 1000;
const UNKNOWN: Formula = Formula::All(Vec::new());

/// Reads the expressions at one place in a statement.
pub struct Reader<'a> {
    /// The sources among which MySQL looks for a name first.
    pub scope: Range<usize>,
    pub merging: Merging,
    /// Gives the index of a subquery's block, unless it has several.
    pub block_of: &'a mut dyn FnMut(&Query) -> Option<usize>,
}

fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The operands of a chain of one operator, in their order.
fn split<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Vec<&'a Expr> {
    let (mut open, mut operands) = (vec![expr], Vec::new());
    while let Some(expr) = open.pop() {
        match expr {
            Expr::BinaryOp { left, op, right } if op == operator => open.extend([&**right, &**left]),
            _ => operands.push(expr),
        }
    }
    operands
}

fn combine(mut parts: Vec<Formula>, needs_all: bool) -> Formula {
    match parts.len() {
        1 => parts.remove(0),
        _ if needs_all => Formula::All(parts),
        _ => Formula::Any(parts),
    }
}

fn members(expr: &Expr) -> Vec<&Expr> {
    if let Expr::Tuple(members) = unnested(expr) { members.iter().collect() } else { vec![expr] }
}

/// The argument of `LOWER`, `UPPER` or their synonyms.
fn cased_argument(function: &ast::Function) -> Option<(Casing, &Expr)> {
    let casing = match function.name.to_string().to_lowercase().as_str() {
        "lower" | "lcase" => Casing::Lower,
        "upper" | "ucase" => Casing::Upper,
        _ => return None,
    };
    let FunctionArguments::List(list) = &function.args else { return None };
    if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(only))] = &list.args[..] { Some((casing, only)) } else { None }
}

/// A parameter or a literal.
pub fn comparand(expr: &Expr) -> Option<Comparand> {
    let text = |value: &Value| match value {
        Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) if !text.contains(UNREAD) => {
            Some(Comparand::Text(text.clone()))
        }
        _ => None,
    };
    match unnested(expr) {
        Expr::Value(value) => match &value.value {
            Value::Placeholder(name) => name[1..].parse().ok().map(Comparand::Parameter),
            Value::Number(number, false) => Some(Comparand::Number(number.clone())),
            Value::Boolean(truth) => Some(Comparand::Number(u8::from(*truth).to_string())),
            other => text(other),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match comparand(expr)? {
            Comparand::Number(number) if !number.starts_with('-') => Some(Comparand::Number(format!("-{number}"))),
            _ => None,
        },
        Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("_utf8mb4") => {
            if let Expr::Value(value) = &**value { text(&value.value) } else { None }
        }
        Expr::Function(function) => {
            let (casing, argument) = cased_argument(function)?;
            let inner =
                comparand(argument).filter(|own| matches!(own, Comparand::Parameter(_) | Comparand::Text(_)))?;
            Some(Comparand::Cased(casing, inner.into()))
        }
        _ => None,
    }
}

fn is_null(expr: &Expr) -> bool {
    matches!(unnested(expr), Expr::Value(value) if value.value == Value::Null)
}

/// `column <operator> value`, or its negation.
fn comparison(operator: &BinaryOperator, value: Comparand, is_negated: bool) -> Option<Comparison> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
    let is_inclusive = matches!(operator, LtEq | GtEq) != is_negated;
    Some(match (operator, is_negated) {
        (Eq, false) => Comparison::Equal(value),
        (NotEq, true) => Comparison::OneOf(vec![value]),
        (Eq, true) | (NotEq, false) => Comparison::NoneOf(vec![value]),
        (Spaceship, false) if value != Comparand::Text(String::new()) => Comparison::NullSafe(value),
        (Lt | LtEq, false) | (Gt | GtEq, true) => Comparison::Below { end: value, is_inclusive },
        (Gt | GtEq, false) | (Lt | LtEq, true) => Comparison::Above { start: value, is_inclusive },
        _ => return None,
    })
}

/// The operator that says the same with the sides swapped.
fn mirrored(operator: &BinaryOperator) -> BinaryOperator {
    match operator {
        BinaryOperator::Lt => BinaryOperator::Gt,
        BinaryOperator::LtEq => BinaryOperator::GtEq,
        BinaryOperator::Gt => BinaryOperator::Lt,
        BinaryOperator::GtEq => BinaryOperator::LtEq,
        other => other.clone(),
    }
}

impl Reader<'_> {
    pub fn read(&mut self, condition: &Expr) -> Formula {
        self.clause(condition, false)
    }

    /// With `is_negated`, the formula holds where the clause is false. A row for which it is NULL passes neither way.
    fn clause(&mut self, clause: &Expr, is_negated: bool) -> Formula {
        let mut alternatives = Vec::new();
        for alternative in split(clause, &BinaryOperator::Or) {
            // The parser does not give every operator MySQL's precedence, so an alternative is split only if all its
            // operators bind tighter than AND.
            if has_bare_alternative(&alternative.to_string()) {
                return UNKNOWN;
            }
            let terms = split(alternative, &BinaryOperator::And)
                .into_iter()
                .map(|term| self.term(term, is_negated).or_else(|| self.other(term, is_negated)).unwrap_or(UNKNOWN));
            alternatives.push(combine(terms.collect(), !is_negated));
        }
        combine(alternatives, is_negated)
    }

    fn term(&mut self, term: &Expr, is_negated: bool) -> Option<Formula> {
        let zero = || vec![Comparand::Number("0".into())];
        let truth = |is_true| if is_true { Comparison::NoneOf(zero()) } else { Comparison::OneOf(zero()) };
        let nullness = |is_null| if is_null { Comparison::Null } else { Comparison::NoneOf(Vec::new()) };
        match term {
            Expr::Nested(inner) => Some(self.clause(inner, is_negated)),
            // The `sql_mode` decides how tightly NOT binds, so its operand must be in one piece. `~` stands for `!`.
            Expr::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BitwiseNot, expr } => match **expr {
                Expr::Nested(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_) => self.term(expr, !is_negated),
                _ => None,
            },
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => self.compare(term, truth(!is_negated)),
            Expr::IsNull(expr) => self.compare(expr, nullness(!is_negated)),
            Expr::IsNotNull(expr) => self.compare(expr, nullness(is_negated)),
            Expr::IsTrue(expr) | Expr::IsFalse(expr) | Expr::IsNotTrue(expr) | Expr::IsNotFalse(expr) => {
                let asks_true = matches!(term, Expr::IsTrue(_) | Expr::IsNotTrue(_));
                if matches!(term, Expr::IsTrue(_) | Expr::IsFalse(_)) != is_negated {
                    return self.compare(expr, truth(asks_true));
                }
                Some(Formula::Any(vec![self.compare(expr, truth(!asks_true))?, self.compare(expr, Comparison::Null)?]))
            }
            Expr::Between { expr, negated, low, high } if *negated == is_negated => {
                self.compare(expr, Comparison::Between(comparand(low)?, comparand(high)?))
            }
            Expr::Exists { subquery, negated } if *negated == is_negated => {
                (self.block_of)(subquery).map(Formula::Exists)
            }
            Expr::In { expr, target: InTarget::Subquery(subquery), negated, .. } => {
                self.among(expr, subquery, if *negated == is_negated { Membership::In } else { Membership::NotIn })
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                self.listed(expr, list, *negated != is_negated)
            }
            Expr::BinaryOp { left, op, right } => {
                self.binary(left, op, right, is_negated).or_else(|| self.binary(right, &mirrored(op), left, is_negated))
            }
            _ => None,
        }
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr, is_negated: bool) -> Option<Formula> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, Spaceship};
        match (unnested(left), operator, unnested(right)) {
            (_, Spaceship, _) if is_null(right) => {
                self.compare(left, if is_negated { Comparison::NoneOf(Vec::new()) } else { Comparison::Null })
            }
            (_, Eq, Expr::Subquery(subquery)) if !is_negated && self.is_one_piece(left) => {
                self.among(left, subquery, Membership::Only)
            }
            (Expr::Tuple(_), Eq, Expr::Tuple(_)) => self.listed(left, std::slice::from_ref(right), is_negated),
            // The first members decide, unless they are equal.
            (Expr::Tuple(own), Lt | LtEq | Gt | GtEq, Expr::Tuple(others)) if !is_negated => {
                let inclusive = if matches!(operator, Lt | LtEq) { LtEq } else { GtEq };
                self.binary(own.first()?, &inclusive, others.first()?, false)
            }
            _ => match self.operand(right)? {
                Operand::Value(value) => self.compare(left, comparison(operator, value, is_negated)?),
                Operand::Column(other) if *operator == Eq && !is_negated => {
                    Some(Formula::Same(self.column(left)?, other))
                }
                Operand::Column(_) => None,
            },
        }
    }

    fn is_one_piece(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Tuple(_)) || self.operand(expr).is_some()
    }

    fn among(&mut self, expr: &Expr, subquery: &Query, how: Membership) -> Option<Formula> {
        let members = members(expr).into_iter().map(|member| self.operand(member)).collect();
        // MySQL might give `IN` only the end of a longer expression, and negate the outcome.
        let block = (self.block_of)(subquery).filter(|_| self.is_one_piece(expr))?;
        Some(Formula::Among { members, block, how })
    }

    /// `IN` or `NOT IN` with a list of values or of tuples.
    fn listed(&self, expr: &Expr, list: &[Expr], is_negated: bool) -> Option<Formula> {
        let Expr::Tuple(columns) = unnested(expr) else {
            let values = list.iter().map(comparand).collect::<Option<_>>()?;
            return self.compare(expr, if is_negated { Comparison::NoneOf(values) } else { Comparison::OneOf(values) });
        };
        let rows: Vec<Vec<&Expr>> = list.iter().map(members).collect();
        if is_negated || rows.iter().any(|row| row.len() != columns.len()) {
            return None;
        }
        let mut alternatives = vec![Vec::new(); rows.len()];
        for (index, column) in columns.iter().enumerate() {
            let values: Option<Vec<Comparand>> = rows.iter().map(|row| comparand(row[index])).collect();
            let is_number = |value: &Comparand| matches!(value, Comparand::Number(_));
            // One number in a list changes how the texts in it are compared.
            let values = values.filter(|own| own.iter().all(is_number) || !own.iter().any(is_number));
            for (terms, value) in alternatives.iter_mut().zip(values.unwrap_or_default()) {
                terms.extend(self.compare(column, Comparison::OneOf(vec![value])));
            }
        }
        Some(Formula::Any(alternatives.into_iter().map(Formula::All).collect()))
    }

    fn compare(&self, column: &Expr, comparison: Comparison) -> Option<Formula> {
        Some(Formula::Compare(self.column(column)?, comparison))
    }

    fn operand(&self, expr: &Expr) -> Option<Operand> {
        comparand(expr).map(Operand::Value).or_else(|| self.column(expr).map(Operand::Column))
    }

    /// A column, or `LOWER` or `UPPER` of one.
    pub fn column(&self, expr: &Expr) -> Option<ColumnName> {
        match unnested(expr) {
            Expr::Identifier(name) if name.quote_style.is_none_or(|quote| quote == '`') => Some(self.bare(&name.value)),
            Expr::CompoundIdentifier(names) => {
                let [before @ .., table, name] = &names[..] else { return None };
                let database = before.last().map(|database| database.value.clone());
                Some(ColumnName { qualifier: Some(table.value.clone()), database, ..self.bare(&name.value) })
            }
            Expr::Function(function) => {
                let (casing, argument) = cased_argument(function)?;
                let column = self.column(argument).filter(|column| column.casing == Casing::AsStored)?;
                Some(ColumnName { casing, ..column })
            }
            _ => None,
        }
    }

    pub fn bare(&self, name: &str) -> ColumnName {
        ColumnName {
            qualifier: None,
            database: None,
            column: name.to_lowercase(),
            casing: Casing::AsStored,
            scope: self.scope.clone(),
            merging: self.merging,
        }
    }

    /// Prints a term again, with places for its columns and parameters.
    fn other(&self, term: &Expr, is_negated: bool) -> Option<Formula> {
        let text = term.to_string();
        if text.len() > LONGEST_OTHER || has_word(&text, &["SELECT", "MATCH"]) {
            return None;
        }
        let (mut term, mut places) = (term.clone(), Vec::new());
        let outcome = ast::visit_expressions_mut(&mut term, |expr| {
            let place = match (&*expr, comparand(expr)) {
                (Expr::Identifier(_) | Expr::CompoundIdentifier(_), _) => match self.column(expr) {
                    Some(column) => Piece::Column(column),
                    None => return ControlFlow::Break(()),
                },
                (Expr::Value(_), Some(Comparand::Parameter(index))) => Piece::Parameter(index),
                // The parser does not print quotes as it read them, and the `sql_mode` decides what `''` is.
                (Expr::Value(value), _) => {
                    let is_unsafe = |text: String| text.is_empty() || text.contains(['\'', '"', UNREAD]);
                    let text = value.value.clone().into_string();
                    return if text.is_some_and(is_unsafe) {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    };
                }
                _ => return ControlFlow::Continue(()),
            };
            *expr = Expr::value(Value::Placeholder(format!("{UNREAD}{}{UNREAD}", places.len())));
            places.push(place);
            ControlFlow::Continue(())
        });
        outcome.continue_value()?;
        let sql = if is_negated { format!("(NOT ({term}))") } else { format!("({term})") };
        let pieces = sql.split(UNREAD).enumerate().map(|(index, piece)| match index % 2 {
            0 => Some(Piece::Sql(piece.into())),
            _ => places.get(piece.parse::<usize>().ok()?).cloned(),
        });
        pieces.collect::<Option<_>>().map(Formula::Other)
    }
}
