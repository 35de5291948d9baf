//! A MySQL server, a Redis primary with its replica, and their clients. A run is random steps, and then a calm in
//! which everything has to settle.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use strum::VariantArray;

use super::client::Caller;
use super::database::{Database, Transaction};
use super::family::{self, FAMILY};
use super::jobs::REJECTED_AMOUNT;
use super::keyspace::Keys;
use super::process::Process;
use super::promises::{Owed, Promises, Subject};
use super::steps::{self, Step};
use super::tables::{GROUPS, QUERY, ROWS, RowId, Table};
use crate::ports::{Reply, Streams};

pub const PRIMARY: usize = 0;
pub const REPLICA: usize = 1;

#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub runs: u64,
    pub steps: u64,
    pub reads: u64,
    pub hits: u64,
    pub replica_hits: u64,
    pub batched_results: u64,
    /// On a primary, on entries that another process stored.
    pub inherited_hits: u64,
    pub queued_writes: u64,
    /// It differs between runs that took different courses.
    pub simulated_micros: u64,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.steps += other.steps;
        self.reads += other.reads;
        self.hits += other.hits;
        self.replica_hits += other.replica_hits;
        self.batched_results += other.batched_results;
        self.inherited_hits += other.inherited_hits;
        self.queued_writes += other.queued_writes;
        self.simulated_micros += other.simulated_micros;
    }
}

/// What a successful reply has to show, or proves.
pub enum Expectation {
    Reads(Vec<Owed>),
    /// This many transactions had returned when it was called.
    Sync(usize),
    Increment(RowId, i64),
    /// The increments that had been acknowledged when it was called.
    Drain(Vec<(RowId, i64)>),
    NothingWrong,
    Nothing,
}

struct Pending {
    caller: Caller,
    /// The origin of the process that was called.
    process: u64,
    words: Vec<String>,
    expectation: Expectation,
}

/// The MySQL plug-in, which sends the triggers' notices to the primary.
#[derive(Default)]
pub struct Plugin {
    pub is_cut_off: bool,
    pub lost: u64,
    /// The process that it is connected to.
    pub connected_to: Option<u64>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub time: Rc<Cell<u64>>,
    pub database: Database,
    pub processes: [Process; 2],
    pub plugin: Plugin,
    pub dump: Keys,
    pub promises: Promises,
    /// The tables that this run uses. Fewer of them make for more races.
    pub tables: Vec<Table>,
    catalog: PathBuf,
    pending: Vec<Pending>,
    totals: Totals,
    is_traced: bool,
}

impl World {
    pub fn new(seed: u64, catalog: &Path, is_traced: bool) -> Self {
        fastrand::seed(seed);
        let (mut random, time) = (fastrand::Rng::with_seed(seed), Rc::new(Cell::new(1_000_000)));
        let processes = [false, true]
            .map(|is_replica| Process::start(Keys::new(), is_replica, catalog, &time, origin(&mut random)));
        let count = random.usize(1..=3);
        let mut tables = random.choose_multiple(Table::VARIANTS.iter().copied(), count);
        if tables.iter().any(|table| FAMILY.contains(table)) {
            tables.extend(FAMILY.into_iter().filter(|table| !tables.contains(table)).collect::<Vec<_>>());
        }
        Self {
            tables,
            random,
            time,
            database: Database::new(),
            processes,
            plugin: Plugin::default(),
            dump: Keys::new(),
            promises: Promises::new(),
            catalog: catalog.into(),
            pending: Vec::new(),
            totals: Totals { runs: 1, ..Totals::default() },
            is_traced,
        }
    }

    pub fn run(mut self, count: usize) -> Totals {
        let choices = steps::choose_mix(&mut self.random);
        for _ in 0..count {
            let step = choices[self.random.usize(..choices.len())];
            self.take(step);
        }
        self.check_that_all_settles();
        self.check_that_a_change_costs_one_row();
        Totals { simulated_micros: self.time.get(), ..self.totals }
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{:>9} {}", self.time.get(), line());
        }
    }

    pub fn pass(&self, micros: u64) {
        self.time.set(self.time.get() + micros);
    }

    /// Replaces a process with a new one that has loaded these keys.
    pub fn restart(&mut self, index: usize, keys: Keys) {
        let new = Process::start(keys, index == REPLICA, &self.catalog, &self.time, origin(&mut self.random));
        self.forget_calls_to(self.processes[index].origin);
        self.processes[index] = new;
    }

    /// Their clients have lost the connection.
    pub fn forget_calls_to(&mut self, process: u64) {
        for call in self.pending.extract_if(.., |call| call.process == process) {
            self.promises.doomed.take_if(|_| matches!(call.expectation, Expectation::Increment(..)));
        }
    }

    fn take(&mut self, step: Step) {
        self.trace(|| format!("{step:?}"));
        self.pass(20);
        let visible = self.database.visible();
        steps::take(self, step);
        steps::send_notices(self);
        if self.database.visible() > visible {
            self.trace(|| format!("  state {}: {:x?}", visible + 1, self.database.log[visible].changes));
        }
        self.promises.catch_up(&self.database);
        for call in self.pending.extract_if(.., |call| call.caller.reply.borrow().is_some()).collect::<Vec<_>>() {
            let reply = call.caller.reply.take().unwrap();
            self.judge(call, &reply);
        }
        for process in &mut self.processes {
            self.promises.check_entries(process, &self.database, self.time.get());
        }
        self.totals.steps += 1;
    }

    /// Returns the reply, if it came at once.
    pub fn call(&mut self, index: usize, line: &str, may_block: bool, expectation: Expectation) -> Option<Reply> {
        self.trace(|| format!("  call to {index}: {line}"));
        // The plug-in of each MySQL server is a client of its own.
        let client = if line.starts_with("notice") { self.database.server } else { 0 };
        let (process, mut caller) = (&mut self.processes[index], Caller::new(client, may_block));
        let words: Vec<String> = format!("mycache.{line}").split(' ').map(Into::into).collect();
        let reply = process.call(&mut caller, &words);
        let call = Pending { caller, process: process.origin, words, expectation };
        match &reply {
            Some(reply) => self.judge(call, reply),
            None => self.pending.push(call),
        }
        reply
    }

    /// Reads any rows and results in one BATCH. A result is asked for by QUERY, by FIND, or by SQL in one of three shapes.
    pub fn read_batch(&mut self, index: usize, subjects: &[Subject], may_block: bool) {
        let (mut line, mut owed) = ("batch".to_owned(), Vec::new());
        for &subject in subjects {
            let wants_fresh = self.random.u8(..20) == 0;
            let read = match (subject, self.random.u8(..5)) {
                (Subject::Row((table, row)), _) => format!("get {} {}", table.label(), table.id(row)),
                (Subject::Group(group), 0) => format!("query {QUERY} {group}"),
                (Subject::Group(group), 1) => format!("find grouped v {group}"),
                (Subject::Group(group), shape) => format!("sql SELECT\tid\tFROM\tgrouped\tg{shape}\tWHERE\tv={group}"),
            } + if wants_fresh { " FRESH" } else { "" };
            line += &format!(" {} {read}", read.split(' ').count());
            owed.push(self.promises.owed(
                subject,
                wants_fresh,
                &self.processes[index],
                &self.database,
                self.time.get(),
            ));
        }
        self.call(index, &line, may_block, Expectation::Reads(owed));
    }

    /// Reads rows of one table, or one result. Returns whether that was a hit.
    pub fn read(&mut self, index: usize, subjects: &[Subject], wants_fresh: bool, may_block: bool) -> bool {
        let mut line = match subjects {
            [Subject::Group(group)] => format!("query {QUERY} {group}"),
            [Subject::Row((table, _))] => format!("get {}", table.label()),
            [Subject::Row((table, _)), ..] => format!("mget {}", table.label()),
            _ => unreachable!(),
        };
        for subject in subjects {
            if let Subject::Row((table, row)) = subject {
                line +=
                    &format!(" {}", if self.random.bool() { table.id(*row) } else { table.id(*row).to_lowercase() });
            }
        }
        line += if wants_fresh { " FRESH" } else { "" };
        let (process, now) = (&self.processes[index], self.time.get());
        let owed = subjects.iter().map(|&own| self.promises.owed(own, wants_fresh, process, &self.database, now));
        let reply = self.call(index, &line, may_block, Expectation::Reads(owed.collect()));
        let is_hit = reply.as_ref().is_some_and(|reply| !matches!(reply, Reply::Error(_)));
        self.totals.reads += 1;
        self.totals.hits += u64::from(is_hit);
        self.totals.replica_hits += u64::from(is_hit && index == REPLICA);
        if let (Some(Reply::Row { row, .. }), PRIMARY) = (reply, index) {
            self.totals.inherited_hits += u64::from(self.processes[index].has_inherited(&row.0));
        }
        is_hit
    }

    fn judge(&mut self, call: Pending, reply: &Reply) {
        let outcome = || if let Reply::Error(error) = reply { error.to_string() } else { "done".into() };
        self.trace(|| format!("  reply to {}: {}", call.words.join(" "), outcome()));
        match (call.expectation, reply) {
            (_, Reply::Error(_)) | (Expectation::Nothing, _) => {}
            (Expectation::Reads(owed), _) => {
                let replies = if let Reply::Array(replies) = reply { replies } else { std::slice::from_ref(reply) };
                assert_eq!(replies.len(), owed.len());
                for (owed, reply) in owed.into_iter().zip(replies).filter(|(_, own)| !matches!(own, Reply::Error(_))) {
                    self.totals.batched_results +=
                        u64::from(call.words[0] == "mycache.batch" && matches!(reply, Reply::Rows { .. }));
                    self.promises.check_reply(owed, reply, &self.database);
                }
            }
            (Expectation::Sync(returned), _) => {
                for process in self.processes.iter_mut().filter(|process| process.origin == call.process) {
                    process.synced = process.synced.max(returned);
                }
            }
            (Expectation::Increment(row, amount), _) => {
                self.promises.acknowledge(row, amount);
                self.totals.queued_writes += u64::from(row.0 != Table::Through);
            }
            (Expectation::Drain(acknowledged), _) => self.check_applied(&acknowledged),
            (Expectation::NothingWrong, Reply::Map(counts)) => {
                assert!(matches!(counts[1], ("wrong", Reply::Integer(0))), "VERIFY has found a wrong entry");
            }
            (Expectation::NothingWrong, _) => panic!("VERIFY gave no counts"),
        }
    }

    fn check_applied(&self, acknowledged: &[(RowId, i64)]) {
        for &(row, bits) in acknowledged {
            let value = self.database.state().get(row).unwrap();
            assert!(
                value & bits == bits && value & REJECTED_AMOUNT == 0,
                "{row:?} is {value:#x}, but {bits:#x} was acknowledged"
            );
        }
    }

    /// Lets everything work without faults or delays, for about this many milliseconds.
    fn stay_calm(&mut self, millis: usize) {
        for _ in 0..millis / 5 {
            steps::CALM.iter().for_each(|&step| self.take(step));
            self.pass(5000);
        }
    }

    fn check_that_all_settles(&mut self) {
        self.take(Step::Heal);
        self.stay_calm(100);
        for _ in 0..40 {
            let queued = self.processes[PRIMARY].keyspace.stream_length(b"mycache:@queue");
            if self.pending.is_empty() && queued == 0 && self.database.unfinished().next().is_none() {
                self.check_applied(&self.promises.acknowledged());
                let dead_letters = self.processes[PRIMARY].keyspace.stream_length(b"mycache:@rejected");
                assert!(
                    self.promises.doomed.is_none_or(|doomed| doomed == dead_letters),
                    "{dead_letters} dead letters"
                );
                return;
            }
            self.stay_calm(100);
        }
        panic!(
            "it never settles; still waiting: {:?}",
            self.pending.iter().map(|call| &call.words).collect::<Vec<_>>()
        );
    }

    /// Once all has settled every read hits, and a change to one row costs no other its entry, apart from the
    /// descendants that it reaches.
    fn check_that_a_change_costs_one_row(&mut self) {
        let rows = self.tables.iter().flat_map(|&table| (0..ROWS).map(move |row| Subject::Row((table, row))));
        let changed = (self.tables[0], 0);
        let groups = (0..GROUPS).map(Subject::Group).filter(|_| self.tables[1..].contains(&Table::Grouped));
        let subjects: Vec<Subject> =
            rows.chain(groups).filter(|own| !matches!(own, Subject::Row((Table::Named, _)))).collect();
        // The first round may find entries from a time without a feed, which end at the bound.
        for millis in [300, 50] {
            subjects.iter().for_each(|&subject| _ = self.read(PRIMARY, &[subject], false, true));
            self.stay_calm(millis);
        }
        let mut reached = vec![changed];
        if let Some(value) = steps::new_value(self, changed) {
            self.database.begin(Transaction::default(), [(changed, value)]);
            if self.database.open.iter().flat_map(|own| &own.changes).any(family::ends_notes) {
                reached.extend(family::descendants(self.database.state(), changed));
            }
            steps::send_notices(self);
        }
        self.stay_calm(30);
        for subject in subjects.into_iter().filter(|own| !matches!(own, Subject::Row(row) if reached.contains(row))) {
            assert!(
                self.read(PRIMARY, &[subject], false, true),
                "{subject:?} is not cached, though nothing changed it"
            );
        }
    }
}

fn origin(random: &mut fastrand::Rng) -> u64 {
    random.u64(1 << 50..1 << 60)
}
