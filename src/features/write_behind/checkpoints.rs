//! What MySQL records of the queue's progress, in the transaction that makes that progress.
//!
//! The table has three kinds of row:
//!
//! - One for each lane and table, so that the batches of two tables share no lock. Its `writer` is a hash of both, and
//!   its `rejected` column holds the exceptions.
//! - One for each rejected write. Those rows never change, so they cost later batches nothing.
//! - One for a whole lane, which only format 1 wrote. It still counts for every table.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::queue::{Entry, Lane};
use crate::base::HashSet;
use crate::base::error::{Error, Result};
use crate::mysql::checkpoint_table::TABLE;
use crate::mysql::writes::statements::list;
use crate::mysql::writes::transaction::Transaction;
use crate::mysql::{Record, Session};
use crate::schema::{SLOTS, TableName, sql};

const ROWS_PER_RECALL: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rejection(pub String);

/// How far one lane's writes to one table have been applied or rejected.
#[derive(Clone, Debug, Default)]
struct Checkpoint {
    /// The id up to which that holds for the rows without an exception.
    applied: u64,
    /// The same for single rows that were put off or went ahead, by a hash of the key.
    exceptions: BTreeMap<u64, u64>,
    /// From the row for the whole lane: its `applied`, and the rejections by id.
    whole_lane: (u64, BTreeMap<u64, Rejection>),
}

/// One table's checkpoints.
#[derive(Clone, Debug, Default)]
pub struct Checkpoints(BTreeMap<Lane, Checkpoint>);

/// The `writer` under which a process's writes to the table are recorded.
pub fn writer_for(table: &TableName, writer: u64) -> u64 {
    xxh3_64_with_seed(sql::table(table).as_bytes(), writer)
}

fn table_row(table: &TableName, lane: Lane) -> Lane {
    Lane { writer: writer_for(table, lane.writer), ..lane }
}

/// No real lane has its slot.
fn rejection_row(entry: &Entry) -> Lane {
    Lane { writer: xxh3_64_with_seed(&entry.id.to_le_bytes(), entry.lane.writer), slot: entry.lane.slot + SLOTS as u16 }
}

fn row_hash(lane: Lane, entry: &Entry) -> u64 {
    xxh3_64_with_seed(&entry.key, lane.writer)
}

impl Checkpoints {
    /// Whether MySQL has applied or rejected the entry.
    pub fn covers(&self, entry: &Entry) -> bool {
        self.0.get(&entry.lane).is_some_and(|own| {
            let applied = own.exceptions.get(&row_hash(entry.lane, entry)).unwrap_or(&own.applied);
            entry.id <= own.whole_lane.0.max(*applied)
        })
    }

    /// Covers the entries, and all earlier ones of their rows.
    pub fn cover_rows(&mut self, done: &[&Entry]) {
        for entry in done {
            let own = self.0.entry(entry.lane).or_default();
            let applied = own.exceptions.entry(row_hash(entry.lane, entry)).or_insert(own.applied);
            *applied = entry.id.max(*applied);
        }
    }

    /// Covers the entries, and all earlier ones of their lanes, except for what else the rows of `left` have.
    pub fn cover_lanes(&mut self, done: &[&Entry], left: &[&Entry]) {
        let mut ends = BTreeMap::<Lane, u64>::new();
        for entry in done {
            let end = ends.entry(entry.lane).or_default();
            *end = entry.id.max(*end);
        }
        let mut left = left.to_vec();
        left.sort_unstable_by_key(|entry| entry.lane.slot);
        let left_keys: HashSet<&[u8]> = left.iter().map(|entry| &entry.key[..]).collect();
        self.cover_rows(&done.iter().copied().filter(|entry| left_keys.contains(&entry.key[..])).collect::<Vec<_>>());
        for (lane, end) in ends {
            let in_slot = left[left.partition_point(|entry| entry.lane.slot < lane.slot)..].iter();
            let in_slot = in_slot.take_while(|entry| entry.lane.slot == lane.slot);
            let staying: HashSet<u64> = in_slot.map(|entry| row_hash(lane, entry)).collect();
            let own = self.0.entry(lane).or_default();
            // `end` may be short of `own.applied`, and such a row may still have writes between the two.
            for (_, applied) in own.exceptions.iter_mut().filter(|(row, _)| !staying.contains(row)) {
                *applied = end.max(*applied);
            }
            for row in staying {
                own.exceptions.entry(row).or_insert(own.applied);
            }
            own.applied = own.applied.max(end);
            own.exceptions.retain(|_, applied| *applied != own.applied);
        }
    }

    /// What a read of these lanes would find.
    #[cfg(test)]
    pub fn only(mut self, lanes: &BTreeSet<Lane>) -> Self {
        self.0.retain(|lane, _| lanes.contains(lane));
        self
    }

    fn parse(table: &TableName, lanes: &BTreeSet<Lane>, records: &[Record]) -> Self {
        let rows = by_key(records);
        let checkpoints = lanes.iter().map(|&lane| {
            let (applied, exceptions) = rows.get(&table_row(table, lane)).map(|own| columns(own)).unwrap_or_default();
            let whole_lane = rows.get(&lane).map(|own| columns(own)).unwrap_or_default();
            (lane, Checkpoint { applied, exceptions, whole_lane })
        });
        Self(checkpoints.collect())
    }

    pub fn read(session: &mut Session, table: &TableName, lanes: &BTreeSet<Lane>) -> Result<Self> {
        Ok(Self::parse(table, lanes, &session.records(&select_both_kinds(table, lanes)).map_err(with_fix)?))
    }

    /// The same within a transaction, and still without a lock.
    pub fn peek(transaction: &mut Transaction, table: &TableName, lanes: &BTreeSet<Lane>) -> Result<Self> {
        Ok(Self::parse(table, lanes, &transaction.execute(&select_both_kinds(table, lanes)).map_err(with_fix)?.records))
    }

    /// Makes sure that the lanes have rows, and locks them. Another node may be applying the same entries.
    ///
    /// It changes them too, so that the binlog shows from its start that the transaction is a batch of the queue.
    /// `writer` is this process's own, whose lanes have no row of format 1.
    pub fn lock(transaction: &mut Transaction, table: &TableName, lanes: &BTreeSet<Lane>, writer: u64) -> Result<Self> {
        let own: BTreeSet<Lane> = lanes.iter().map(|&lane| table_row(table, lane)).collect();
        let rows = list(own.iter().map(|row| format!("({}, {})", row.writer, row.slot)));
        let touch =
            format!("INSERT INTO {TABLE} (writer, slot) VALUES {rows} ON DUPLICATE KEY UPDATE batches = batches + 1");
        let mut records =
            transaction.execute(&format!("{touch}; {} FOR UPDATE", select(&own))).map_err(with_fix)?.records;
        let foreign: BTreeSet<Lane> = lanes.iter().copied().filter(|lane| lane.writer != writer).collect();
        if !foreign.is_empty() {
            records.extend(transaction.execute(&format!("{} LOCK IN SHARE MODE", select(&foreign)))?.records);
        }
        Ok(Self::parse(table, lanes, &records))
    }

    /// For each of the covered entries, why it was rejected, if it was. Redis may have died before recording that.
    pub fn recall(&self, transaction: &mut Transaction, covered: &[&Entry]) -> Result<Vec<Option<Rejection>>> {
        let mut found = Vec::new();
        for entries in covered.chunks(ROWS_PER_RECALL) {
            let rows = entries.iter().map(|entry| rejection_row(entry)).collect();
            let records = transaction.execute(&select(&rows))?.records;
            let rows = by_key(&records);
            found.extend(entries.iter().map(|entry| {
                let own = rows.get(&rejection_row(entry)).and_then(|record| columns(record).1.remove(&entry.id));
                own.or_else(|| self.0.get(&entry.lane)?.whole_lane.1.get(&entry.id).cloned())
            }));
        }
        Ok(found)
    }

    pub fn store<'a>(
        &self,
        transaction: &mut Transaction,
        table: &TableName,
        rejected: impl Iterator<Item = (&'a Entry, &'a Rejection)>,
    ) -> Result<()> {
        let lanes = self.0.iter().map(|(&lane, own)| values(table_row(table, lane), own.applied, &own.exceptions));
        let rejected = rejected.map(|(entry, why)| values(rejection_row(entry), entry.id, &[(entry.id, why)].into()));
        let sql = format!(
            "INSERT INTO {TABLE} (writer, slot, applied, rejected) VALUES {} \
             ON DUPLICATE KEY UPDATE applied = VALUES(applied), rejected = VALUES(rejected)",
            list(lanes.chain(rejected))
        );
        transaction.execute(&sql).map(drop)
    }
}

fn with_fix(error: Error) -> Error {
    let fix = if error.number == Some(1146) { "; MYCACHE.RELOAD creates it again" } else { "" };
    Error { message: error.message + fix, ..error }
}

fn select_both_kinds(table: &TableName, lanes: &BTreeSet<Lane>) -> String {
    select(&lanes.iter().flat_map(|&lane| [lane, table_row(table, lane)]).collect())
}

/// It names the index, because a scan would meet the locks of other tables' batches.
fn select(rows: &BTreeSet<Lane>) -> String {
    let rows: Vec<&Lane> = rows.iter().collect();
    let conditions = rows.chunk_by(|a, b| a.writer == b.writer).map(|own| {
        format!("writer = {} AND slot IN ({})", own[0].writer, list(own.iter().map(|row| row.slot.to_string())))
    });
    let conditions = conditions.collect::<Vec<_>>().join(" OR ");
    format!("SELECT writer, slot, applied, rejected FROM {TABLE} FORCE INDEX (PRIMARY) WHERE {conditions}")
}

fn by_key(records: &[Record]) -> BTreeMap<Lane, &Record> {
    records.iter().map(|record| (Lane { writer: record.number(0), slot: record.number(1) as u16 }, record)).collect()
}

/// A row's `applied` and `rejected`.
fn columns<T: serde::de::DeserializeOwned>(record: &Record) -> (u64, BTreeMap<u64, T>) {
    (record.number(2), serde_json::from_slice(record.bytes(3)).unwrap_or_default())
}

fn values<T: Serialize>(row: Lane, applied: u64, details: &BTreeMap<u64, T>) -> String {
    let details = serde_json::to_vec(details).expect("numbers and strings are JSON");
    format!("({}, {}, {applied}, {})", row.writer, row.slot, sql::bytes(&details))
}
