//! A model of the binlog's threads. They may be any distance behind the log, and ahead of what is visible.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::database::{Database, Kind, Transaction};
use super::family;
use super::tables::{self, Table};
use crate::base::Tick;
use crate::base::error::Code;
use crate::binlog::{Alteration, Bookmark, Change, Extent, Visibility};
use crate::cache::{LogFilter, Reason};
use crate::mysql::Flavor;
use crate::ports::Binlog;
use crate::schema::{Cell, ChangeKinds, ChangedRow, ChangedRows, Definition, Mark, TableDef, TableId, TableTag};

/// The mark up to which this many transactions lie.
pub fn mark(count: usize) -> Mark {
    Mark(count as u64 + 1)
}

/// The place in the present server's log after `count` transactions.
pub fn bookmark(database: &Database, count: usize) -> Bookmark {
    let file = format!("binlog.{}", database.log.get(count).map_or(database.file, |next| next.file));
    serde_json::from_value(serde_json::json!({"server": database.server, "resets": 0, "file": file, "offset": count}))
        .unwrap()
}

enum Stage {
    Connecting(Option<Bookmark>),
    AwaitingRelease,
    Reading,
    Interrupted,
}

/// A question about where the log ends, until the reader has passed that place.
struct Probe {
    asked: Tick,
    request: u64,
    end: usize,
    bookmark: Bookmark,
}

pub struct Follower {
    stage: Stage,
    /// The server whose log it reads.
    server: u64,
    /// How many transactions it has read.
    read: usize,
    watched: BTreeMap<u64, Definition>,
    requested: u64,
    probed: u64,
    probes: VecDeque<Probe>,
    /// Each with how many transactions have been reported once it is taken.
    changes: VecDeque<(Change, usize)>,
    reported: usize,
    /// The node has taken the changes of this many transactions.
    pub handled: usize,
}

impl Follower {
    pub fn new(resume: Option<Bookmark>) -> Self {
        Self {
            stage: Stage::Connecting(resume),
            server: 0,
            read: 0,
            watched: BTreeMap::new(),
            requested: 0,
            probed: 0,
            probes: VecDeque::new(),
            changes: VecDeque::new(),
            reported: 0,
            handled: 0,
        }
    }

    pub fn watermark(&self, database: &Database) -> Mark {
        mark(self.read.min(database.visible()))
    }

    pub fn is_probe_requested(&self) -> bool {
        self.requested > self.probed
    }

    fn send(&mut self, change: Change) {
        self.changes.push_back((change, self.reported));
    }

    pub fn interrupt(&mut self) {
        if let Stage::Reading = self.stage {
            self.stage = Stage::Interrupted;
            self.probes.clear();
            self.send(Change::Interrupted(Code::MysqlDown.because("the connection was lost")));
        }
    }

    /// Connects, or reads one transaction. `server` is the one that the node's connections reach.
    pub fn advance(&mut self, database: &Database, server: u64) {
        if server != database.server {
            return;
        }
        let can_resume = self.server == server && self.read >= database.log_start;
        match &self.stage {
            Stage::Connecting(resume) => self.connect(database, resume.clone()),
            Stage::AwaitingRelease => {}
            Stage::Reading | Stage::Interrupted if !can_resume => self.connect(database, None),
            Stage::Interrupted => self.stage = Stage::Reading,
            Stage::Reading => {
                if let Some(transaction) = database.log.get(self.read) {
                    self.read += 1;
                    let mut changes = self.interpret(database, transaction);
                    let last = changes.pop();
                    changes.into_iter().for_each(|change| self.send(change));
                    self.reported = self.read;
                    last.into_iter().for_each(|change| self.send(change));
                }
                self.answer_probes();
            }
        }
    }

    fn connect(&mut self, database: &Database, resume: Option<Bookmark>) {
        let saved = resume.map(|bookmark| serde_json::to_value(bookmark).unwrap());
        let saved = saved.filter(|saved| saved["server"] == database.server);
        let offset = saved.map(|saved| saved["offset"].as_u64().unwrap() as usize);
        let (filter, unused) = (LogFilter::default(), Arc::new(Visibility::new(Flavor::MySql)));
        let change;
        (self.stage, self.read, change) = match offset.filter(|&offset| offset >= database.log_start) {
            Some(offset) => (Stage::AwaitingRelease, offset, Change::Resuming(filter, unused)),
            None => (Stage::Reading, database.log.len(), Change::Following(filter, unused)),
        };
        self.server = database.server;
        self.probes.clear();
        self.send(change);
    }

    /// Asks where the log ends. A former primary still answers that, with a log that no longer grows.
    pub fn probe(&mut self, database: &Database, now: Tick) {
        if !matches!(self.stage, Stage::Reading) {
            return;
        }
        if self.server != database.server {
            if self.read >= database.log_start {
                self.send(Change::Current { as_of: now, request: self.probed, bookmark: None });
            }
            return;
        }
        self.probed = self.requested;
        let end = database.log.len();
        self.probes.push_back(Probe { asked: now, request: self.probed, end, bookmark: bookmark(database, end) });
        self.send(Change::Visible(self.watermark(database)));
        self.answer_probes();
    }

    fn answer_probes(&mut self) {
        while let Some(probe) = self.probes.pop_front_if(|probe| probe.end <= self.read) {
            self.send(Change::Current { as_of: probe.asked, request: probe.request, bookmark: Some(probe.bookmark) });
        }
    }

    fn interpret(&self, database: &Database, transaction: &Transaction) -> Vec<Change> {
        let mark = mark(self.read);
        match transaction.kind {
            Kind::Truncate(table) if table.has_hooks() => return Vec::new(),
            Kind::Alter(table) | Kind::Truncate(table) => {
                return vec![Change::Definitions(Extent::Tables(vec![table.name()]), Reason::Ddl)];
            }
            Kind::AddIndex(table) => {
                let (table, digest) = (table.name(), database.version(table));
                let alteration = Alteration {
                    table,
                    digest,
                    changes_indexes: true,
                    drops_indexes: false,
                    keys: Vec::new(),
                    unique_indexes: Vec::new(),
                };
                return vec![Change::Altered(alteration)];
            }
            // Every other statement is understood.
            Kind::Statement if self.read.is_multiple_of(2) => {
                return vec![Change::Broad { table: None, mark, reason: Reason::Statement }];
            }
            Kind::Statement | Kind::Rows | Kind::Queue => {}
        }
        let mut changes = Vec::new();
        for change in &transaction.changes {
            let (table, row) = change.row;
            let names = |def: &TableDef| matches!(transaction.kind, Kind::Statement) && def.name == table.name();
            changes.extend(self.watched.iter().filter_map(|(&id, def)| match def {
                Definition::Table(def) if names(def) && table == Table::Named => {
                    let keys = vec![def.key_of([table.id(row).to_lowercase()]).unwrap()];
                    Some(Change::Spellings { table: TableId(id), keys, mark })
                }
                Definition::Table(def) if names(def) && table == Table::Plain && change.before.is_none() => {
                    Some(Change::NewRows { table: TableId(id), mark })
                }
                Definition::Table(def) if Table::of(&def.name) == table => Some(Change::Rows {
                    table: TableId(id),
                    keys: vec![def.key_of([table.id(row)]).unwrap()],
                    mark,
                    has_new_keys: change.before.is_none(),
                    queue_writer: transaction.queue_writer,
                }),
                Definition::Table(def) if def.lineage.ancestors.iter().any(|own| own.table == table.name()) => {
                    let notes = vec![family::note(change.row)];
                    family::ends_notes(change).then_some(Change::Ancestors {
                        table: TableId(id),
                        notes,
                        mark,
                        has_new_keys: false,
                    })
                }
                Definition::Query(query) if table == Table::Grouped => {
                    let [before, after] =
                        [change.before, change.after].map(|v| v.map(|v| [Cell::Point(v.into())].into()));
                    let rows = vec![ChangedRow { kinds: ChangeKinds::ALL, before, after }];
                    let facets = [tables::group_facet(query)].into();
                    let changed = ChangedRows { table: TableTag::of(&table.name()), facets, rows };
                    Some(Change::Results { changed, mark, reason: Reason::Undecodable })
                }
                _ => None,
            }));
        }
        changes
    }
}

impl Binlog for Rc<RefCell<Follower>> {
    fn next_change(&mut self) -> Option<Change> {
        let mut follower = self.borrow_mut();
        let (change, reported) = follower.changes.pop_front()?;
        follower.handled = reported;
        Some(change)
    }

    fn watch(&mut self, id: TableId, def: &Definition) -> Mark {
        let mut follower = self.borrow_mut();
        follower.watched.insert(id.0, def.clone());
        if follower.server == 0 { Mark::default() } else { mark(follower.read) }
    }

    fn unwatch(&mut self, id: TableId, _: &Definition) {
        self.borrow_mut().watched.remove(&id.0);
    }

    fn request_probe(&mut self) -> u64 {
        let mut follower = self.borrow_mut();
        follower.requested += 1;
        follower.requested
    }

    fn release(&mut self) {
        let mut follower = self.borrow_mut();
        if let Stage::AwaitingRelease = follower.stage {
            follower.stage = Stage::Reading;
        }
    }

    fn set_max_stale(&mut self, _: Duration) {}
}
