//! The cache against a model of MySQL and Redis, under random interleavings.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::base::error::Code;
use crate::base::{Clock, Problem, Tick};
use crate::config::{Rules, Settings};
use crate::schema::{Collation, Definition, Key, KeyType, Mark, Row, TableDef, TableId, TextType, key};

const NAMES: [[&str; 2]; 2] = [["Ann", "aNN"], ["bob", "BOB"]];

#[derive(Default)]
struct MemoryStore {
    entries: HashMap<Vec<u8>, (Stamp, u32)>,
    is_shut: bool,
}

impl Store for MemoryStore {
    fn is_primary(&self) -> bool {
        true
    }

    fn put(&mut self, _: &Definition, key: &[u8], row: &Row, stamp: Stamp, _: Option<Duration>) -> bool {
        if !self.is_shut {
            self.entries.insert(key.to_vec(), (stamp, version_of(row)));
        }
        !self.is_shut
    }

    fn remove(&mut self, key: &[u8]) -> Removal {
        match self.is_shut {
            true => Removal::Refused,
            false => self.entries.remove(key).map_or(Removal::Missing, |_| Removal::Removed),
        }
    }

    fn stamp(&mut self, key: &[u8]) -> Option<Stamp> {
        self.entries.get(key).map(|entry| entry.0)
    }
}

fn version_of(row: &Row) -> u32 {
    u32::from_le_bytes(row.get(1).unwrap().try_into().unwrap())
}

/// Every write gives a row its next version. Every third version is a deletion.
fn exists(version: u32) -> bool {
    version % 3 != 2
}

#[derive(Clone, Debug)]
enum Step {
    Read {
        row: usize,
        spelling: usize,
        fresh: bool,
    },
    Log {
        row: usize,
    },
    Reveal,
    Deliver {
        broadly: bool,
    },
    /// A write that bypasses the log, followed by INVALIDATE.
    Invalidate {
        row: usize,
        spelling: usize,
    },
    Watermark,
    Send,
    Execute(usize),
    Land(usize),
    Fail(usize),
    Gate(bool),
    Tidy,
}

struct World {
    clock: Clock,
    cache: Cache,
    store: MemoryStore,
    table: TableId,
    def: Arc<TableDef>,
    /// The row of each logged transaction, and the version it wrote.
    log: Vec<(usize, u32)>,
    revealed: usize,
    delivered: usize,
    logged_versions: [u32; 2],
    visible_versions: [u32; 2],
    sent: VecDeque<Batch>,
    executed: VecDeque<(Batch, Fetched)>,
    /// For each waiting reader: its row, and the oldest version that it may get.
    readers: HashMap<u64, (usize, u32)>,
    calls: u64,
    /// For each row, the newest version that is both visible and reported.
    owed: [u32; 2],
}

impl World {
    fn new(binlog: BinlogState) -> Self {
        let kind = KeyType::Text(TextType::Characters { charset: "utf8mb4".into() }, Collation::Linguistic);
        let def = Arc::new(TableDef::sample("t", kind));
        let clock = Clock::system();
        let mut cache = Cache::new(clock.clone(), Settings::default().rules, binlog);
        let table = cache.adopt(Definition::Table(def.clone()), cache.now(), |_| Mark(0));
        let (store, log, sent, executed, readers) = Default::default();
        Self {
            clock,
            cache,
            store,
            table,
            def,
            log,
            revealed: 0,
            delivered: 0,
            logged_versions: [0; 2],
            visible_versions: [0; 2],
            sent,
            executed,
            readers,
            calls: 0,
            owed: [0; 2],
        }
    }

    fn key(&self, row: usize, spelling: usize) -> Key {
        self.def.key_of([NAMES[row][spelling]]).unwrap()
    }

    fn find(&mut self, key: &[u8]) -> Found<u32> {
        self.cache.find(self.table, key, Tolerance::Bound, self.cache.now(), |key| self.store.entries.get(key).copied())
    }

    fn check(&self, row: usize, oldest: u32, got: Option<u32>) {
        let mut allowed = oldest..=self.visible_versions[row];
        let is_right = got.map_or(allowed.clone().any(|version| !exists(version)), |got| allowed.any(|v| v == got));
        assert!(is_right, "row {row} gave {got:?}, but version {oldest} was owed");
    }

    fn apply(&mut self, step: &Step) {
        match *step {
            Step::Read { row, spelling, fresh } => self.read(row, spelling, fresh),
            Step::Log { row } => {
                self.logged_versions[row] += 1;
                self.log.push((row, self.logged_versions[row]));
            }
            Step::Reveal if self.revealed < self.log.len() => {
                let (row, version) = self.log[self.revealed];
                self.visible_versions[row] = version;
                self.revealed += 1;
            }
            Step::Deliver { broadly } if self.delivered < self.log.len() => {
                let (row, version) = self.log[self.delivered];
                self.delivered += 1;
                let (mark, keys) = (Mark(self.delivered as u64), [self.key(row, 0)]);
                if broadly {
                    self.cache.drop_table(self.table, mark, Reason::Statement);
                } else {
                    self.cache.evict(&mut self.store, self.table, &keys, mark, !exists(version - 1));
                }
            }
            Step::Invalidate { row, spelling } if self.revealed == self.log.len() => {
                self.logged_versions[row] += 1;
                (self.visible_versions[row], self.owed[row]) = (self.logged_versions[row], self.logged_versions[row]);
                let key = self.key(row, spelling);
                self.cache.invalidate(&mut self.store, self.table, &key, Announcer::Client);
            }
            Step::Watermark => self.cache.raise_watermark(Mark(self.revealed as u64)),
            Step::Send => self.sent.extend(self.cache.next_batch(|_| true)),
            Step::Execute(index) => {
                if let Some(batch) = self.sent.remove(index) {
                    let fetched = self.execute(&batch);
                    self.executed.push_back((batch, fetched));
                }
            }
            Step::Land(index) => {
                self.executed.remove(index).into_iter().for_each(|(batch, got)| self.land(&batch, got))
            }
            Step::Fail(index) => {
                let failure = || Fetched::Failed(Code::MysqlDown.because("gone"));
                self.sent.remove(index).into_iter().for_each(|batch| self.land(&batch, failure()));
            }
            Step::Gate(is_shut) => self.store.is_shut = is_shut,
            Step::Tidy => self.cache.tidy(),
            Step::Reveal | Step::Deliver { .. } | Step::Invalidate { .. } => {}
        }
        for &(row, version) in &self.log[..self.revealed.min(self.delivered)] {
            self.owed[row] = self.owed[row].max(version);
        }
    }

    fn read(&mut self, row: usize, spelling: usize, fresh: bool) {
        let key = self.key(row, spelling);
        let oldest = if fresh { self.visible_versions[row] } else { self.owed[row] };
        match if fresh { Found::Unknown } else { self.find(&key) } {
            Found::Row { entry, .. } => self.check(row, oldest, Some(entry)),
            Found::Absent => self.check(row, oldest, None),
            Found::Unknown => {
                self.calls += 1;
                self.readers.insert(self.calls, (row, oldest));
                let deadline = self.cache.now().after(Duration::from_secs(3600));
                self.cache.want(self.table, key, Ticket { call: self.calls, index: 0 }, fresh, deadline);
            }
        }
    }

    fn execute(&self, batch: &Batch) -> Fetched {
        let found = batch.keys.iter().map(|asked| {
            let name = key::parts(asked).next().unwrap();
            let index = NAMES.iter().position(|names| names[0].as_bytes().eq_ignore_ascii_case(&name)).unwrap();
            let (mut row, version) = (Row::new(2, 4), self.visible_versions[index]);
            row.set(1, &version.to_le_bytes());
            Ok(exists(version).then(|| (self.key(index, 0), row)))
        });
        let visible = Mark(if batch.wants_watermark { self.revealed as u64 } else { 0 });
        Fetched::Rows { found: found.collect(), visible, free: batch.to_lock.clone() }
    }

    fn land(&mut self, batch: &Batch, fetched: Fetched) {
        let mut answers = Vec::new();
        self.cache.settle(&mut self.store, batch, fetched, |ticket, answer| answers.push((ticket, answer)));
        for (ticket, answer) in answers {
            let (row, oldest) = self.readers.remove(&ticket.call).expect("each reader is answered once");
            if let Ok(found) = answer {
                self.check(row, oldest, found.map(|found| version_of(&found.1)));
            }
        }
    }

    fn finish(&mut self) {
        let round = [Step::Reveal, Step::Deliver { broadly: false }, Step::Send, Step::Execute(0), Step::Land(0)];
        for _ in 0..self.log.len() + 2 * self.readers.len() + 8 {
            round.iter().for_each(|step| self.apply(step));
        }
        assert!(self.readers.is_empty(), "readers were left waiting");
    }
}

fn followed() -> BinlogState {
    BinlogState::Followed(LogFilter::default())
}

fn step() -> impl Strategy<Value = Step> {
    let two = || 0..2usize;
    prop_oneof![
        6 => (two(), two(), prop::bool::weighted(0.15)).prop_map(|(row, spelling, fresh)| Step::Read { row, spelling, fresh }),
        2 => two().prop_map(|row| Step::Log { row }),
        2 => Just(Step::Reveal),
        3 => prop::bool::weighted(0.1).prop_map(|broadly| Step::Deliver { broadly }),
        1 => (two(), two()).prop_map(|(row, spelling)| Step::Invalidate { row, spelling }),
        1 => Just(Step::Watermark),
        4 => Just(Step::Send),
        4 => two().prop_map(Step::Execute),
        4 => two().prop_map(Step::Land),
        1 => two().prop_map(Step::Fail),
        1 => prop::bool::weighted(0.3).prop_map(Step::Gate),
        1 => Just(Step::Tidy),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn no_interleaving_serves_an_overtaken_row_or_strands_a_reader(steps in vec(step(), 0..150)) {
        let mut world = World::new(followed());
        steps.iter().for_each(|step| world.apply(step));
        world.finish();
        for (row, spelling) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            world.read(row, spelling, false);
        }
        world.finish();
    }
}

#[test]
fn readers_of_one_key_share_a_query_and_then_hit() {
    let mut world = World::new(followed());
    for _ in 0..10 {
        world.read(0, 1, false);
        world.apply(&Step::Send);
    }
    world.finish();
    assert_eq!(world.cache.total_stats().get(Count::Queries), 1);
    assert!(matches!(world.find(&world.key(0, 1)), Found::Row { entry: 0, own_key: Some(_), .. }));
}

#[test]
fn an_entry_outlives_the_bound_only_while_its_feed_is_current() {
    let bound = Settings::default().rules.max_stale;
    for (binlog, is_proven, is_served) in [
        (followed(), true, true),
        (followed(), false, false),
        (BinlogState::Unavailable(Problem::new("it is off", "turn it on")), true, false),
    ] {
        let mut world = World::new(binlog);
        world.read(0, 0, false);
        world.finish();
        world.clock.skip(bound);
        if is_proven {
            world.cache.advance_binlog(world.cache.now());
        }
        assert_eq!(matches!(world.find(&world.key(0, 0)), Found::Row { .. }), is_served);
    }
}

#[test]
fn more_than_two_batches_run_only_once_mysql_is_slow() {
    let clock = Clock::new(|| Tick::from_micros(1 << 50), 0);
    let rules = Settings::default().rules;
    let most = rules.most_queries_at_once();
    let def = Arc::new(TableDef::sample("t", KeyType::Integer { bytes: 4, unsigned: false }));
    let mut cache = Cache::new(clock.clone(), rules, followed());
    let table = cache.adopt(Definition::Table(def.clone()), clock.now(), |_| Mark(0));
    let mut calls = 0..;
    let mut count_batches = || {
        let is_sent = |&call: &u64| {
            let key = def.key_of([call.to_string().as_str()]).unwrap();
            cache.want(table, key, Ticket { call, index: 0 }, false, Tick::NEVER);
            cache.next_batch(|_| true).is_some()
        };
        calls.by_ref().take(2 * most).filter(is_sent).count()
    };
    assert!(most > 2);
    assert_eq!(count_batches(), 2);
    clock.skip(2 * Rules::SLOW_QUERY);
    assert_eq!(count_batches(), most - 2);
}

#[test]
fn work_on_every_table_does_not_put_the_clock_ahead() {
    let start = Tick::now();
    let mut cache = Cache::new(Clock::new(move || start, 0), Settings::default().rules, followed());
    let kind = KeyType::Text(TextType::Characters { charset: "utf8mb4".into() }, Collation::Linguistic);
    for number in 0..100 {
        let def = TableDef::sample(&format!("t{number}"), kind.clone());
        cache.adopt(Definition::Table(Arc::new(def)), start, |_| Mark(0));
    }
    let before = cache.now();
    cache.drop_unwatched();
    cache.ids().into_iter().for_each(|id| cache.drop_table(id, Mark::default(), Reason::Flush));
    assert_eq!(cache.now().since(before), Duration::from_micros(1));
}
