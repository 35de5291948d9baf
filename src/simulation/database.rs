//! A model of MySQL. A transaction locks its rows, is logged, and only later becomes visible, in log order.

use std::collections::{BTreeMap, VecDeque};

use strum::VariantArray;

use super::family::{self, FAMILY};
use super::tables::{ROWS, RowId, Table};
use crate::features::write_behind::{Checkpoints, Lane};

/// The value of `v` in every row, or `None` where there is no row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State([[Option<i64>; ROWS]; Table::VARIANTS.len()]);

impl State {
    fn first() -> Self {
        let mut state = Self([[Some(0); ROWS]; Table::VARIANTS.len()]);
        for table in FAMILY {
            state.0[table as usize] = std::array::from_fn(|row| Some(row as i64));
        }
        state
    }

    pub fn get(&self, (table, row): RowId) -> Option<i64> {
        self.0[table as usize][row]
    }

    /// The query's result, with a bit for each row.
    pub fn group(&self, group: i64) -> i64 {
        (0..ROWS).filter(|&row| self.get((Table::Grouped, row)) == Some(group)).map(|row| 1 << row).sum()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Rows,
    /// Logged as SQL, so that the log may name no row, or spell its key otherwise.
    Statement,
    Alter(Table),
    /// DDL that changes no row and no column.
    AddIndex(Table),
    /// It fires no trigger, and for a table with hooks it is not logged either.
    Truncate(Table),
    /// A batch of queued writes.
    Queue,
}

#[derive(Clone, Copy, Debug)]
pub struct RowChange {
    pub row: RowId,
    pub before: Option<i64>,
    pub after: Option<i64>,
    /// Whether its trigger's notice reached Redis.
    pub is_announced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub id: u64,
    pub kind: Kind,
    pub changes: Vec<RowChange>,
    /// The rows that foreign keys delete, which the log does not show.
    pub cascaded: Vec<RowId>,
    pub queue_writer: Option<u64>,
    /// The table's checkpoints as a batch leaves them, and the entries that it rejected.
    pub checkpoints: Option<(Table, Checkpoints)>,
    pub rejected: Vec<(Lane, u64)>,
    /// The binlog file that it is in.
    pub file: u64,
}

impl Transaction {
    fn locks_table(&self, table: Table) -> bool {
        matches!(self.kind, Kind::Alter(own) | Kind::AddIndex(own) | Kind::Truncate(own) if own == table)
    }
}

pub struct Database {
    /// Changes at a switchover.
    pub server: u64,
    pub is_down: bool,
    /// Not logged yet.
    pub open: Vec<Transaction>,
    /// Over all servers. The transaction at index `n` leads from `states[n]` to `states[n + 1]`.
    pub log: Vec<Transaction>,
    /// This server's log has been purged up to here.
    pub log_start: usize,
    pub file: u64,
    /// The first is the state before any transaction. Only visible transactions have one.
    pub states: Vec<State>,
    /// When each visible transaction's commit returned.
    pub returned: Vec<u64>,
    pub versions: BTreeMap<Table, u64>,
    pub truncations: u64,
    pub checkpoints: BTreeMap<Table, Checkpoints>,
    pub rejected: Vec<(Lane, u64)>,
    /// Triggers that have fired, and whose notices are yet to be sent: a transaction, and the index of its change.
    pub notices: VecDeque<(u64, usize)>,
    last_id: u64,
}

impl Database {
    pub fn new() -> Self {
        Self {
            server: 1,
            is_down: false,
            open: Vec::new(),
            log: Vec::new(),
            log_start: 0,
            file: 1,
            states: vec![State::first()],
            returned: Vec::new(),
            versions: BTreeMap::new(),
            truncations: 0,
            checkpoints: BTreeMap::new(),
            rejected: Vec::new(),
            notices: VecDeque::new(),
            last_id: 0,
        }
    }

    /// How many transactions are visible.
    pub fn visible(&self) -> usize {
        self.returned.len()
    }

    pub fn state(&self) -> &State {
        &self.states[self.visible()]
    }

    pub fn version(&self, table: Table) -> u64 {
        self.versions.get(&table).copied().unwrap_or(0)
    }

    /// The transactions that hold locks.
    pub fn unfinished(&self) -> impl Iterator<Item = &Transaction> {
        self.open.iter().chain(&self.log[self.visible()..])
    }

    /// Whether DDL makes every statement on the table wait.
    pub fn is_table_locked(&self, table: Table) -> bool {
        self.unfinished().any(|own| own.locks_table(table))
    }

    pub fn is_locked(&self, row: RowId) -> bool {
        // In place of the locks that foreign keys take, one transaction at a time writes to the family.
        let conflicts = |other: RowId| other == row || (FAMILY.contains(&other.0) && FAMILY.contains(&row.0));
        self.unfinished().any(|own| own.locks_table(row.0) || own.changes.iter().any(|change| conflicts(change.row)))
    }

    /// The rows must not be locked. Returns the transaction's id.
    pub fn begin(
        &mut self,
        mut transaction: Transaction,
        values: impl IntoIterator<Item = (RowId, Option<i64>)>,
    ) -> u64 {
        self.last_id += 1;
        transaction.id = self.last_id;
        for (row, after) in values {
            assert!(!self.is_locked(row));
            if row.0.has_hooks() && !transaction.locks_table(row.0) {
                self.notices.push_back((transaction.id, transaction.changes.len()));
            }
            if after.is_none() {
                transaction.cascaded.extend(family::descendants(self.state(), row));
            }
            transaction.changes.push(RowChange { row, before: self.state().get(row), after, is_announced: false });
        }
        self.open.push(transaction);
        self.last_id
    }

    /// Logs the open transaction at `index`. Its commit has begun, and cannot fail any more.
    pub fn commit(&mut self, index: usize) {
        self.log.push(Transaction { file: self.file, ..self.open.remove(index) });
    }

    /// Makes the oldest logged transaction visible, and has its commit return.
    pub fn reveal(&mut self, now: u64) {
        let Some(transaction) = self.log.get(self.visible()) else { return };
        let mut state = *self.state();
        for change in &transaction.changes {
            state.0[change.row.0 as usize][change.row.1] = change.after;
        }
        for &(table, row) in &transaction.cascaded {
            state.0[table as usize][row] = None;
        }
        match transaction.kind {
            Kind::Alter(table) => *self.versions.entry(table).or_default() += 1,
            Kind::Truncate(_) => self.truncations += 1,
            _ => {}
        }
        self.checkpoints.extend(transaction.checkpoints.clone());
        self.rejected.extend(&transaction.rejected);
        self.states.push(state);
        self.returned.push(now);
    }
}
