//! Walks a statement's SELECT blocks, collecting their sources and conditions.
//!
//! A condition limits only the sources whose rows are of no consequence when they fail it: all of them for WHERE and
//! an inner join's ON, and for an outer join the side that may be NULL. Each block is judged by itself, so nesting,
//! UNION, grouping and LIMIT need no rules of their own.

use std::ops::{ControlFlow, Range};

use sqlparser::ast::{
    self, Distinct, Expr, JoinConstraint, JoinOperator, ObjectName, Query, SetExpr, TableFactor, TableWithJoins,
    Visitor,
};

use super::conditions::Reader;
use super::functions::{self, Kind};
use super::{Block, Condition, Formula, Merging, Output, Select, Source, dates, may_be_taken_for, outputs};

#[derive(Default)]
pub struct Walk {
    /// How many blocks it has read.
    pub visited: usize,
    found: Select,
    /// Where each block is in the syntax tree. A block is given its index when it is first mentioned.
    addresses: Vec<*const ast::Select>,
    ctes: Vec<String>,
    joins: Joins,
    /// That of the expression being read; see `Select::depth`.
    depth: usize,
}

/// The kinds of join seen so far in the current block. They decide which table a bare column name belongs to.
#[derive(Default)]
struct Joins {
    /// USING and NATURAL merge the columns of the same name.
    merges_columns: bool,
    has_right_join: bool,
    /// The conditions of the inner joins that no outer join has made optional, with their first sources.
    filters: Vec<(usize, usize)>,
}

fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

fn is_and_or(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryOp { op: ast::BinaryOperator::And | ast::BinaryOperator::Or, .. })
}

fn is_select(body: &SetExpr) -> bool {
    match body {
        SetExpr::SetOperation { left, right, .. } => is_select(right) && is_select(left),
        body => matches!(body, SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_)),
    }
}

impl Visitor for Walk {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if !query.locks.is_empty() || !is_select(&query.body) {
            return ControlFlow::Break("it must be a SELECT that neither writes nor locks".into());
        }
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.ctes.extend(ctes.map(|cte| cte.alias.name.value.to_lowercase()));
        if let SetExpr::Select(select) = &*query.body {
            let block = self.index_of(select);
            self.found.blocks[block].has_limit = query.limit_clause.is_some() || query.fetch.is_some();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<String> {
        if select.into.is_some() {
            return ControlFlow::Break("SELECT ... INTO is not read-only".into());
        }
        if select.from.iter().flat_map(|tables| &tables.joins).any(|join| join.global) {
            return ControlFlow::Break("its SQL cannot be understood (put AS before the alias GLOBAL)".into());
        }
        self.visited += 1;
        self.joins = Joins::default();
        let first = self.found.sources.len();
        select.from.iter().for_each(|tables| _ = self.add_joined(tables));
        let all = first..self.found.sources.len();
        if let Some(condition) = &select.selection {
            self.joins.filters.push((self.found.conditions.len(), first));
            let formula = self.read(&all, |reader| reader.read(condition));
            self.found.conditions.push(Condition { formula, limits: all.clone() });
        }
        let outputs = self.read(&all, |reader| outputs::outputs(select, reader));
        for output in &outputs {
            let Output::Wildcard(qualifier) = output else { continue };
            for source in &mut self.found.sources[all.clone()] {
                source.has_wildcard |= qualifier
                    .as_ref()
                    .is_none_or(|alias| may_be_taken_for(&alias.to_lowercase(), &source.alias.to_lowercase()));
            }
        }
        let index = self.index_of(select);
        self.found.blocks[index] = Block {
            outputs,
            filters: self.joins.filters.iter().map(|(condition, _)| *condition).collect(),
            is_distinct: !matches!(select.distinct, None | Some(Distinct::All)),
            combines_rows: outputs::combines_rows(select, None, &self.found.sources[all.clone()]),
            has_limit: self.found.blocks[index].has_limit,
            merging: self.joins.merging(),
            sources: all,
        };
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if let SetExpr::Select(select) = &*query.body {
            let index = self.index_of(select);
            let block = &mut self.found.blocks[index];
            let sources = &self.found.sources[block.sources.clone()];
            block.combines_rows |= outputs::combines_rows(select, query.order_by.as_ref(), sources);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        self.depth -= usize::from(!is_and_or(expr));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        self.depth += usize::from(!is_and_or(expr));
        self.found.depth = self.found.depth.max(self.depth);
        self.found.dated.extend(dates::columns_read_as_dates(expr));
        self.found.has_full_text |= matches!(expr, Expr::MatchAgainst { .. });
        // A column named FROM means that the parser has misread the syntax before it, and so has missed the tables.
        if matches!(expr, Expr::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("FROM"))
        {
            return ControlFlow::Break("its SQL cannot be understood before FROM".into());
        }
        if let Expr::Function(function) = expr {
            let name = parts(&function.name).join(".");
            match functions::kind(&name) {
                Kind::Pure => self.found.built_ins.push(name),
                Kind::Volatile => _ = self.found.volatile.get_or_insert(format!("{}()", name.to_uppercase())),
                Kind::NotReadOnly => return ControlFlow::Break(format!("{name}() is not read-only")),
                Kind::Unknown => _ = self.found.stored_function.get_or_insert(format!("{name}()")),
            }
        }
        ControlFlow::Continue(())
    }
}

impl Joins {
    fn merging(&self) -> Merging {
        match (self.merges_columns, self.has_right_join) {
            (false, _) => Merging::None,
            (true, false) => Merging::Leftmost,
            (true, true) => Merging::Unknown,
        }
    }
}

impl Walk {
    /// `statement` is the query that has been walked.
    pub fn finish(mut self, statement: &Query) -> Select {
        self.found.main_block = self.block_of(statement);
        if let Some(block) = self.found.main_block.map(|index| &self.found.blocks[index]) {
            let reader = Reader { scope: block.sources.clone(), merging: block.merging, block_of: &mut |_| None };
            self.found.limit = outputs::limit(statement, &block.outputs, &reader);
        }
        for source in &mut self.found.sources {
            source.may_be_cte = matches!(&source.name, Some((None, name)) if self.ctes.contains(&name.to_lowercase()));
        }
        self.found
    }

    fn index_of(&mut self, select: &ast::Select) -> usize {
        self.addresses.iter().position(|&own| std::ptr::eq(own, select)).unwrap_or_else(|| {
            self.addresses.push(select);
            self.found.blocks.push(Block::default());
            self.addresses.len() - 1
        })
    }

    fn block_of(&mut self, query: &Query) -> Option<usize> {
        if let SetExpr::Select(select) = &*query.body { Some(self.index_of(select)) } else { None }
    }

    /// `scope` has the sources that the expressions can name.
    fn read<T>(&mut self, scope: &Range<usize>, read: impl FnOnce(&mut Reader) -> T) -> T {
        let merging = self.joins.merging();
        read(&mut Reader { scope: scope.clone(), merging, block_of: &mut |query| self.block_of(query) })
    }

    /// Adds a table and those that are joined to it. Returns their indexes among the sources.
    fn add_joined(&mut self, tables: &TableWithJoins) -> Range<usize> {
        let mut left = self.add_factor(&tables.relation);
        for join in &tables.joins {
            let right = self.add_factor(&join.relation);
            let both = left.start..right.end;
            let (constraint, optional) = match &join.join_operator {
                JoinOperator::Join(constraint)
                | JoinOperator::Inner(constraint)
                | JoinOperator::CrossJoin(constraint)
                | JoinOperator::StraightJoin(constraint) => (constraint, None),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (constraint, Some(&right)),
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => {
                    self.joins.has_right_join = true;
                    (constraint, Some(&left))
                }
                _ => (&JoinConstraint::Natural, Some(&both)),
            };
            let formula = self.read_constraint(constraint, &left, &right);
            self.found.conditions.push(Condition { formula, limits: optional.unwrap_or(&both).clone() });
            let next = self.found.conditions.len();
            if let Some(optional) = optional {
                for source in &mut self.found.sources[optional.clone()] {
                    source.optional_from.get_or_insert(next);
                }
                self.joins.filters.retain(|(_, first)| !optional.contains(first));
            } else {
                self.joins.filters.push((next - 1, both.start));
            }
            left = both;
        }
        left
    }

    fn read_constraint(&mut self, constraint: &JoinConstraint, left: &Range<usize>, right: &Range<usize>) -> Formula {
        let (both, mut terms) = (left.start..right.end, Vec::new());
        match constraint {
            JoinConstraint::On(condition) => terms.push(self.read(&both, |reader| reader.read(condition))),
            JoinConstraint::Using(columns) => {
                for column in columns.iter().filter_map(|name| parts(name).pop()) {
                    let [left, right] = [left, right].map(|side| self.read(side, |reader| reader.bare(&column)));
                    terms.push(Formula::Same(left, right));
                }
                self.joins.merges_columns = true;
            }
            JoinConstraint::None => {}
            _ => {
                self.joins.merges_columns = true;
                self.found.sources[both].iter_mut().for_each(|source| source.has_wildcard = true);
            }
        }
        Formula::All(terms)
    }

    fn add_factor(&mut self, factor: &TableFactor) -> Range<usize> {
        let (mut name, alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => return self.add_joined(table_with_joins),
            TableFactor::Table { name, alias, .. } => (parts(name), alias),
            TableFactor::Derived { alias, .. } | TableFactor::JsonTable { alias, .. } => (Vec::new(), alias),
            _ => (Vec::new(), &None),
        };
        let block = match factor {
            TableFactor::Derived { subquery, .. } if alias.as_ref().is_none_or(|own| own.columns.is_empty()) => {
                self.block_of(subquery)
            }
            _ => None,
        };
        let table = name.pop().filter(|table| !(name.is_empty() && table.eq_ignore_ascii_case("DUAL")));
        let has_as = alias.as_ref().is_some_and(|alias| alias.explicit);
        let alias = alias.as_ref().map(|alias| alias.name.value.clone()).or(table.clone()).unwrap_or_default();
        let picks_partitions = matches!(factor, TableFactor::Table { partitions, .. } if !partitions.is_empty());
        let name = table.map(|table| (name.pop(), table));
        self.found.sources.push(Source { alias, has_as, name, picks_partitions, block, ..Source::default() });
        self.found.sources.len() - 1..self.found.sources.len()
    }
}
