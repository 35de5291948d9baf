//! The jobs and waiting calls of each table with queued writes. Nothing here is shared, so no table holds up another.

use super::applier::Applier;
use super::checkpoints;
use super::queue::Queue;
use super::refresher::Refresher;
use crate::base::{HashMap, HashSet};
use crate::ports::CallId;
use crate::schema::TableName;

pub struct TableWork {
    pub applier: Applier,
    pub refresher: Refresher,
    /// Calls to run again when a batch or a refresh ends.
    pub waiting: Vec<CallId>,
}

pub struct Tables {
    /// This process's own.
    writer: u64,
    work: HashMap<TableName, TableWork>,
    /// The writers that the binlog shows for this process's batches.
    own_writers: HashSet<u64>,
}

impl Tables {
    pub fn new(writer: u64) -> Self {
        Self { writer, work: HashMap::default(), own_writers: HashSet::default() }
    }

    pub fn of(&mut self, table: &TableName) -> &mut TableWork {
        if !self.work.contains_key(table) {
            self.own_writers.insert(checkpoints::writer_for(table, self.writer));
            let applier = Applier::new(table.clone(), self.writer);
            self.work
                .insert(table.clone(), TableWork { applier, refresher: Refresher::default(), waiting: Vec::new() });
        }
        self.work.get_mut(table).expect("it has just been added")
    }

    pub fn appliers(&self) -> impl Iterator<Item = &Applier> {
        self.work.values().map(|work| &work.applier)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut TableWork> {
        self.work.values_mut()
    }

    pub fn is_own_writer(&self, writer: u64) -> bool {
        self.own_writers.contains(&writer)
    }

    /// The source has gone, with its jobs and its waiting calls.
    pub fn start_over(&mut self) {
        for work in self.work.values_mut() {
            work.applier.forget_jobs();
            (work.refresher, work.waiting) = Default::default();
        }
    }

    /// Forgets the tables that have nothing to do.
    pub fn tidy(&mut self, queue: &Queue) {
        self.work.retain(|table, work| {
            queue.backlog(table).is_some() || !work.applier.is_idle() || !work.refresher.is_idle()
        });
    }
}
