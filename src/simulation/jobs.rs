//! What each job does to the model of MySQL, in place of its SQL. Anything can happen between two of its statements.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::Connection;
use super::database::{Database, Kind, State, Transaction};
use super::family;
use super::follower::bookmark;
use super::tables::{self, ROWS, RowId, Table, number};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::cache::{Fetched, Proof};
use crate::features::hooks::{ListWriters, ProbeHooks, Verdict};
use crate::features::manifest::FindLogEnd;
use crate::features::spellings::{FindSpellings, FoundSpellings};
use crate::features::sync::ConfirmAddress;
use crate::features::verify::FetchToCompare;
use crate::features::warm::{FoundRange, ReadRange};
use crate::features::write_behind::{
    ApplyBatch, Obstacle, ReadTies, Refresh, Rejection, Setback, Setbacks, Snapshot, writer_for,
};
use crate::features::write_through::{self, CommitWrites, Manner};
use crate::mysql::ranges::{Range, WHOLE_TABLE};
use crate::mysql::{Evidence, rows};
use crate::ports::Task;
use crate::schema::{
    Accepted, Action, ChangeKinds, Definition, FindPlan, Interest, Key, Mark, Name, Point, QueryDef, QueryKind, Row,
    Spelling, TableDef, TableName, TableTag, Test, Ties, ValueType, Write, key, result_set,
};
use crate::services::health::Ping;
use crate::services::misses::FetchBatch;
use crate::services::tables::LoadDefinition;

/// MySQL rejects a queued increment by this.
pub const REJECTED_AMOUNT: i64 = 1 << 62;

/// What a job has learnt from its statements so far.
#[derive(Default)]
pub struct Progress {
    statements: usize,
    visible: Mark,
    free: Vec<Key>,
    /// A write's transaction, and its outcome if that commits.
    pub transaction: Option<(u64, Box<dyn Any + Send>)>,
}

/// The next statement of one job.
pub struct Statement<'a> {
    pub database: &'a mut Database,
    pub connection: &'a mut Connection,
    pub progress: &'a mut Progress,
    pub now: Tick,
    /// Set by a probe of the hooks, for the plug-in to send.
    pub nonce: Option<u64>,
}

/// `None` if the job goes on, or waits for a lock.
type Step = Option<Result<Box<dyn Any + Send>>>;

fn done(output: impl Any + Send) -> Step {
    Some(Ok(Box::new(output)))
}

/// For the trace.
pub fn describe(task: &Task) -> String {
    let keys = task.job::<FetchBatch>().into_iter().flat_map(|job| &job.batch.keys);
    keys.fold(task.name().into(), |text, key| format!("{text} {}", String::from_utf8_lossy(key)))
}

fn increment(name: &TableName, key: &[u8], write: &Write) -> (RowId, i64) {
    let (table, Action::Update(changes, _)) = (Table::of(name), &write.action) else { unreachable!() };
    ((table, table.row_of(key)), number(changes[0].field().1.bytes().unwrap()))
}

fn find_spellings(job: &FindSpellings) -> FoundSpellings {
    let table = Table::of(&job.def.name);
    let point = |key: &[u8]| table.row_of(key) as Point;
    let plain = |key: &[u8]| job.def.key_of(key::parts(key).map(|id| tables::plain(&id))).ok();
    FoundSpellings {
        named: job.named.iter().map(|key| Some(Spelling { point: point(key), plain: plain(key) })).collect(),
        stored: job.stored.keys.iter().map(|key| Some(point(key))).collect(),
    }
}

impl Statement<'_> {
    pub fn run(&mut self, task: &Task) -> Step {
        self.progress.statements += 1;
        if let Some((id, _)) = self.progress.transaction {
            return self.await_commit(task, id);
        }
        if let Some(job) = task.job() {
            self.fetch_batch(job)
        } else if let Some(job) = task.job() {
            self.load(job)
        } else if let Some(job) = task.job() {
            self.read_range(job)
        } else if let Some(job) = task.job() {
            self.refresh(job)
        } else if let Some(job) = task.job() {
            self.apply_batch(job)
        } else if let Some(job) = task.job() {
            self.commit_writes(job)
        } else if let Some(job) = task.job() {
            self.probe_hooks(job)
        } else if let Some(job) = task.job() {
            done(find_spellings(job))
        } else if let Some(FetchToCompare { table, keys, .. }) = task.job() {
            done(self.fetch_some(&table.def, keys)?)
        } else if task.job::<ReadTies>().is_some() {
            done(Ties::default())
        } else if task.job::<ListWriters>().is_some() {
            done(Some(self.database.unfinished().map(|own| own.id).collect::<Vec<u64>>()))
        } else if task.job::<FindLogEnd>().is_some() {
            self.check_primary().or_else(|| done(bookmark(self.database, self.database.log.len())))
        } else if task.job::<ConfirmAddress>().is_some() {
            self.confirm_if_demoted();
            done(())
        } else {
            assert!(task.job::<Ping>().is_some(), "the simulation has no model of this job");
            done(())
        }
    }

    fn is_demoted(&self) -> bool {
        self.connection.server != self.database.server
    }

    fn confirm_if_demoted(&mut self) {
        if self.is_demoted() {
            self.connection.confirm(self.database, self.now);
        }
    }

    fn check_primary(&self) -> Step {
        self.is_demoted().then(|| Err(Code::MysqlDown.because("the server is read-only")))
    }

    fn state(&self) -> &State {
        &self.database.states[if self.is_demoted() { self.connection.last_visible } else { self.database.visible() }]
    }

    /// Takes the first two statements for the watermark and the locks. Gives `None` until the read may follow.
    fn prove<'k>(
        &mut self,
        wants_watermark: bool,
        to_lock: impl Iterator<Item = (&'k TableDef, &'k Key)>,
    ) -> Option<()> {
        match (self.progress.statements, &self.connection.follower) {
            (1, Some(follower)) if wants_watermark => {
                self.progress.visible = follower.borrow().watermark(self.database)
            }
            (1, _) => {}
            (2, _) => {
                let row = |def: &TableDef, key: &Key| (Table::of(&def.name), Table::of(&def.name).row_of(key));
                let free = to_lock.filter(|(def, key)| !self.database.is_locked(row(def, key)));
                self.progress.free = free.map(|(_, key)| key.clone()).collect();
            }
            _ => return Some(()),
        }
        None
    }

    /// The inner `None` says that the table no longer fits `def`.
    fn fetch(&self, def: &TableDef, keys: &[Key]) -> Option<Option<rows::Found>> {
        let table = Table::of(&def.name);
        let row = |key: &Key| {
            let id = (table, table.row_of(key));
            let (key, mut row) = table.stored_row(def, id.1, self.state().get(id)?);
            row.notes = family::notes(self.state(), id);
            Some((key, row))
        };
        let fits = def.shape == self.database.version(table);
        (!self.database.is_table_locked(table)).then(|| fits.then(|| keys.iter().map(|key| Ok(row(key))).collect()))
    }

    /// Like `fetch`, but at times the allowance covers only the first row.
    fn fetch_some(&self, def: &TableDef, keys: &[Key]) -> Option<Option<rows::Found>> {
        let mut found = self.fetch(def, keys)?;
        if let Some(found) = found.as_mut().filter(|_| self.database.log.len().is_multiple_of(3)) {
            found[1..].fill(Err(Error::unread()));
        }
        Some(found)
    }

    fn fetch_batch(&mut self, FetchBatch { batch, .. }: &FetchBatch) -> Step {
        if batch.wants_fresh && self.progress.statements == 1 {
            self.confirm_if_demoted();
        }
        let found = match &batch.def {
            Definition::Table(def) => {
                self.prove(batch.wants_watermark, batch.to_lock.iter().map(|key| (&**def, key)))?;
                self.fetch_some(def, &batch.keys)?
            }
            Definition::Query(query) => {
                self.prove(batch.wants_watermark, std::iter::empty())?;
                (!self.database.is_table_locked(Table::Grouped)).then_some(())?;
                let mut found: rows::Found =
                    batch.keys.iter().map(|key| Ok(Some((key.clone(), self.result(query, key))))).collect();
                // Results that share a round trip may all be handed back.
                if found.len() > 1 && self.database.log.len().is_multiple_of(3) {
                    found[self.database.log.len() % 2..].fill(Err(Error::unread()));
                }
                Some(found)
            }
        };
        let (visible, free) = (self.progress.visible, std::mem::take(&mut self.progress.free));
        done(found.map_or(Fetched::Outdated, |found| Fetched::Rows { found, visible, free }))
    }

    fn result(&self, query: &Arc<QueryDef>, key: &[u8]) -> Row {
        let group = tables::group_of(key);
        let heading = result_set::Heading::new(vec![("members".into(), ValueType::BigInt)]);
        let (mut builder, members) = (result_set::Builder::new(&heading), self.state().group(group).to_string());
        builder.push(|_| Some(members.as_bytes()));
        let mut result = builder.finish();
        let test = Test { facet: tables::group_facet(query), accepted: Accepted::OneOf([group.into()].into()) };
        let table = TableTag::of(&Table::Grouped.name());
        result.interests = [Interest { table, kinds: ChangeKinds::ALL, tests: [test].into() }].into();
        result
    }

    fn load(&mut self, job: &LoadDefinition) -> Step {
        let table = if let Name::Table(name) = &job.name { Table::of(name) } else { Table::Grouped };
        (!self.database.is_table_locked(table)).then_some(())?;
        let def = table.definition(&job.blueprint.tables, self.database.version(table));
        let def = match &job.name {
            Name::Table(_) => Definition::Table(Arc::new(def)),
            Name::Query(name) => Definition::Query(Arc::new(QueryDef::sample(name, &def))),
            Name::Shape(shape) => Definition::Query(Arc::new(QueryDef {
                kind: QueryKind::Shape(shape.clone()),
                stem: key::shape_stem("mycache", shape.id()),
                ..QueryDef::sample(shape.id(), &def)
            })),
            Name::Find(find) => {
                let (selected, index, order) = Default::default();
                let plan = FindPlan { find: find.clone(), selected, index, order, is_unique: false, facets: None };
                Definition::Query(Arc::new(QueryDef {
                    kind: QueryKind::Find(plan.into()),
                    stem: key::find_stem("mycache", &def.label, ["v"].into_iter()),
                    ..QueryDef::sample("grouped.by.v", &def)
                }))
            }
        };
        done((def, false))
    }

    /// Reads two rows at a time. The condition is the index of the first.
    fn read_range(&mut self, job: &ReadRange) -> Step {
        self.prove(job.read.wants_watermark, std::iter::empty())?;
        let first = if job.condition == WHOLE_TABLE { 0 } else { job.condition.parse().unwrap() };
        let end = ROWS.min(first + job.rows.min(2));
        let keys: Vec<Key> =
            (first..end).map(|row| job.def.key_of([Table::of(&job.def.name).id(row)]).unwrap()).collect();
        done(self.fetch(&job.def, &keys)?.map(|found| FoundRange {
            range: Range {
                rows: found.into_iter().flatten().flatten().collect(),
                rest: (end < ROWS).then(|| end.to_string()),
            },
            total: Some(ROWS as u64),
            visible: self.progress.visible,
        }))
    }

    fn refresh(&mut self, job: &Refresh) -> Step {
        if let Some(error) = self.check_primary() {
            return Some(error);
        }
        let to_lock = job.read.iter().flat_map(|read| &read.to_lock).map(|key| (&*job.def, key));
        self.prove(job.read.as_ref().is_some_and(|read| read.wants_watermark), to_lock)?;
        let rows = self.fetch_some(&job.def, &job.keys)?;
        let checkpoints = self.database.checkpoints.get(&Table::of(&job.def.name)).cloned().unwrap_or_default();
        let checkpoints = checkpoints.only(&job.lanes);
        let proof = Proof { visible: self.progress.visible, free: self.progress.free.drain(..).collect() };
        done(Snapshot { proof, checkpoints, rows })
    }

    fn probe_hooks(&mut self, job: &ProbeHooks) -> Step {
        if self.is_demoted() {
            return self.check_primary();
        }
        if self.progress.statements == 1 {
            self.nonce = Some(job.nonce);
            return None;
        }
        let verdicts = job.defs.iter().map(|def| {
            let hooked =
                |_| Verdict::Hooked { evidence: Evidence::sample(self.database.truncations), oldest_trigger: 0.0 };
            Some(self.fetch(def, &[])?.map_or(Verdict::Outdated, hooked))
        });
        done(verdicts.collect::<Option<Vec<_>>>()?)
    }

    /// Adds to rows, once none of them is locked. `output` is given the rows' new values.
    fn begin<T: Any + Send>(
        &mut self,
        transaction: Transaction,
        increments: &[(RowId, i64)],
        output: impl FnOnce(&BTreeMap<RowId, i64>) -> T,
    ) -> Step {
        (!increments.iter().any(|(row, _)| self.database.is_locked(*row))).then_some(())?;
        let mut values = BTreeMap::new();
        for &(row, amount) in increments {
            let value = values.entry(row).or_insert_with(|| self.state().get(row).unwrap());
            assert_eq!(*value & amount, 0, "the increment of {row:?} by {amount:#x} is applied twice");
            *value += amount;
        }
        let id = self.database.begin(transaction, values.iter().map(|(&row, &value)| (row, Some(value))));
        self.progress.transaction = Some((id, Box::new(output(&values))));
        None
    }

    fn await_commit(&mut self, task: &Task, id: u64) -> Step {
        if self.database.unfinished().any(|own| own.id == id) {
            return None;
        }
        if self.database.log.iter().rev().any(|own| own.id == id) {
            return self.progress.transaction.take().map(|(_, output)| Ok(output));
        }
        if let Some(job) = task.job::<CommitWrites>() {
            job.set_in_doubt(false);
        }
        Some(Err(Code::MysqlTimeout.because("the transaction was rolled back")))
    }

    fn commit_writes(&mut self, job: &CommitWrites) -> Step {
        if self.is_demoted() {
            return self.check_primary();
        }
        let increments: Vec<_> =
            job.requests.iter().map(|own| increment(&own.def.name, own.key.as_ref().unwrap(), &own.write)).collect();
        if job.manner != Manner::Waiting && increments.iter().any(|(row, _)| self.database.is_locked(*row)) {
            return done(job.give_way());
        }
        self.begin(Transaction::default(), &increments, |values| {
            job.set_in_doubt(true);
            let written = job.requests.iter().zip(&increments).map(|(request, (row, _))| {
                write_through::Verdict::Written(
                    request.key.clone().unwrap(),
                    Some(values[row].to_string().into_bytes()),
                )
            });
            written.collect::<Vec<_>>()
        })
    }

    fn apply_batch(&mut self, job: &ApplyBatch) -> Step {
        if self.is_demoted() {
            return self.check_primary();
        }
        let table = Table::of(&job.table);
        let has_checkpoints = |own: &Transaction| own.checkpoints.as_ref().is_some_and(|(own, _)| *own == table);
        (!self.database.unfinished().any(has_checkpoints)).then_some(())?;
        let is_locked = |key: &Key| self.database.is_locked((table, table.row_of(key)));
        // A row that goes alone waits for its lock for a while.
        if job.is_alone() && is_locked(&job.entries[0].key) && self.progress.statements < 8 {
            return None;
        }
        let mut checkpoints = self.database.checkpoints.get(&table).cloned().unwrap_or_default();
        let fresh: Vec<_> = job.entries.iter().map(Arc::as_ref).filter(|entry| !checkpoints.covers(entry)).collect();
        let (mut increments, mut rejected, mut setbacks) = (Vec::new(), Vec::new(), Setbacks::new());
        let mut put_off = BTreeMap::new();
        for entry in &fresh {
            // An obstacle can come between two writes to one row, and then holds the later ones back.
            let chance = xxhash_rust::xxh3::xxh3_64_with_seed(&entry.id.to_le_bytes(), self.now.micros()) % 23;
            let obstacle = match chance {
                _ if is_locked(&entry.key) => Some(Obstacle::Lock),
                0 => Some(Obstacle::CostlyLock),
                1 | 2 => Some(Obstacle::Lock),
                3 => Some(Obstacle::Time),
                _ => None,
            };
            if let Some(obstacle) = obstacle.or(put_off.get(&entry.key).copied()) {
                put_off.insert(&entry.key, obstacle);
                setbacks.insert(entry.number, Setback::PutOff(obstacle));
                continue;
            }
            match increment(&entry.write.table, &entry.key, &entry.write) {
                (_, REJECTED_AMOUNT) => rejected.push((entry.lane, entry.id)),
                increment => increments.push(increment),
            }
        }
        for entry in &job.entries {
            if rejected.iter().chain(&self.database.rejected).any(|own| *own == (entry.lane, entry.id)) {
                setbacks.insert(entry.number, Setback::Rejected(Rejection("a constraint fails".into())));
            }
        }
        if increments.is_empty() && rejected.is_empty() {
            return done(setbacks);
        }
        job.record(&mut checkpoints, &fresh, &setbacks);
        let first = job.entries[0].lane.writer;
        let is_marked = !job.is_alone() && job.entries.iter().all(|entry| entry.lane.writer == first);
        let transaction = Transaction {
            kind: Kind::Queue,
            queue_writer: is_marked.then(|| writer_for(&job.table, first)),
            checkpoints: Some((table, checkpoints)),
            rejected,
            ..Transaction::default()
        };
        self.begin(transaction, &increments, |_| setbacks)
    }
}
