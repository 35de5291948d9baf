//! Which changes to a table matter to a result, and which changes to a parent table bring those about by a cascade.

use super::{Backing, Cause, ChangeKinds, Filter, ForeignKey, LinkedColumn, Reaction, TableName, Term, TestedColumn};

/// The changes that matter in one table, which MySQL may make by a cascade as well as by a statement.
#[derive(Clone)]
pub struct Reach<'a> {
    backing: &'a Backing,
    table: &'a TableName,
    kinds: ChangeKinds,
    kinds_with_parents: ChangeKinds,
    keys: Vec<&'a ForeignKey>,
}

/// Updates of any of these columns.
fn updates_of<'a>(columns: impl IntoIterator<Item = &'a LinkedColumn>) -> ChangeKinds {
    let ordinals: Option<Vec<usize>> = columns.into_iter().map(|column| Some(column.facet.as_ref()?.ordinal)).collect();
    ordinals.map_or(ChangeKinds::ANY_UPDATE, ChangeKinds::update_of)
}

/// The changes to the key's parent that make a change of one of these `kinds` in its child.
fn causes(key: &ForeignKey, kinds: ChangeKinds) -> ChangeKinds {
    let writes_columns = kinds.overlaps(updates_of(&key.columns));
    let deletes = match key.on_delete {
        Reaction::Nothing => false,
        Reaction::Cascade => kinds.overlaps(ChangeKinds::DELETE),
        Reaction::SetNull => writes_columns,
    };
    let updates = writes_columns && key.on_update != Reaction::Nothing;
    let only_if = |holds, kinds| if holds { kinds } else { ChangeKinds::NONE };
    only_if(deletes, ChangeKinds::DELETE).with(only_if(updates, updates_of(&key.referenced)))
}

fn reads(term: &Term, updates: ChangeKinds) -> bool {
    ChangeKinds::update_of(term.ordinals().iter().copied()).overlaps(updates)
}

impl<'a> Reach<'a> {
    pub fn new(backing: &'a Backing, table: &'a TableName, mut kinds: ChangeKinds) -> Self {
        let is_logged_as_update = Cause::Delete { is_logged_as_update: true };
        let is_versioned = backing.cascades.iter().any(|own| own.parent == *table && own.cause == is_logged_as_update);
        if is_versioned && kinds.overlaps(ChangeKinds::DELETE) {
            kinds = kinds.with(ChangeKinds::ANY_UPDATE);
        }
        let mut kinds_with_parents = kinds;
        loop {
            let own = backing.foreign_keys.iter().filter(|key| key.child == *table);
            let keys: Vec<_> = own.filter(|key| causes(key, kinds_with_parents) != ChangeKinds::NONE).collect();
            let widen =
                |all: ChangeKinds, key: &&ForeignKey| all.with(updates_of(&key.columns)).with(ChangeKinds::INSERT);
            let wider = keys.iter().fold(kinds_with_parents, widen);
            if wider == kinds_with_parents {
                return Self { backing, table, kinds, kinds_with_parents, keys };
            }
            kinds_with_parents = wider;
        }
    }

    pub fn table(&self) -> &'a TableName {
        self.table
    }

    pub fn kinds(&self) -> ChangeKinds {
        self.kinds
    }

    /// What matters once the rows' parents have been noted: also any change that makes for other parents.
    pub fn kinds_with_parents(&self) -> ChangeKinds {
        self.kinds_with_parents
    }

    /// The table's foreign keys that can make a change which matters.
    pub fn keys(&self) -> &[&'a ForeignKey] {
        &self.keys
    }

    /// Whether all that matters to `other` does to this.
    pub fn covers(&self, other: &Self) -> bool {
        self.table == other.table && self.kinds.with(other.kinds) == self.kinds
    }

    /// What matters in the parent of one of its keys.
    pub fn parent(&self, key: &'a ForeignKey) -> Self {
        Self::new(self.backing, &key.parent, causes(key, self.kinds_with_parents))
    }

    /// The changes in the parent of one of its keys that can make a row meet these terms, by a new value.
    pub fn rekeyed_parent(&self, key: &'a ForeignKey, terms: &[Term]) -> Option<Self> {
        let is_read = |column| terms.iter().any(|term| reads(term, updates_of([column])));
        let pairs = key.columns.iter().zip(&key.referenced);
        let kinds = updates_of(pairs.filter(|(own, _)| is_read(*own)).map(|(_, referenced)| referenced));
        (key.on_update == Reaction::Cascade && kinds != ChangeKinds::NONE)
            .then(|| Self::new(self.backing, &key.parent, kinds))
    }

    /// What matters in the tables above, at any depth.
    pub fn ancestors(&self) -> Vec<Self> {
        let (mut found, mut open) = (Vec::<Self>::new(), vec![self.clone()]);
        while let Some(child) = open.pop() {
            for parent in child.keys.iter().map(|key| child.parent(key)) {
                if !found.iter().any(|own| own.covers(&parent)) {
                    found.push(parent.clone());
                    open.push(parent);
                }
            }
        }
        found
    }
}

impl LinkedColumn {
    pub fn subject(&self) -> Option<TestedColumn> {
        Some(TestedColumn {
            name: self.name.clone(),
            facet: self.facet.clone()?,
            is_recollated: false,
            is_selective: true,
        })
    }
}

impl ForeignKey {
    /// Each of the child's columns with the parent's, unless some pair's values cannot be compared.
    pub fn pairs(&self) -> Option<Vec<(TestedColumn, TestedColumn)>> {
        let pairs = self.columns.iter().zip(&self.referenced).map(|(own, referenced)| {
            let (own, referenced) = (own.subject()?, referenced.subject()?);
            (own.compares_like(&referenced) && own.is_printed_exactly()).then_some((own, referenced))
        });
        pairs.collect()
    }

    /// Whether a row may come to meet the term because this key sets its columns to NULL.
    pub fn may_clear_for(&self, term: &Term) -> bool {
        [self.on_delete, self.on_update].contains(&Reaction::SetNull)
            && term.may_accept_null()
            && reads(term, updates_of(&self.columns))
    }

    /// What a filter of the child says about the parents of the rows that pass it.
    pub fn parents_of(&self, filter: &Filter) -> Filter {
        let pairs = self.pairs().unwrap_or_default();
        let for_parent = |term: &Term| {
            let Term::Compare(subject, comparison) = term else { return None };
            let (_, referenced) = pairs.iter().find(|(own, _)| own.facet == subject.facet)?;
            (comparison.is_equality() || comparison.is_range())
                .then(|| Term::Compare(referenced.clone(), comparison.clone()))
        };
        let alternatives = filter.alternatives.iter().map(|terms| terms.iter().filter_map(for_parent).collect());
        Filter { alternatives: alternatives.collect() }
    }
}
