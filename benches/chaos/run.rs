//! What the threads of a run share.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::findings::Findings;
use crate::ledger::Ledger;
use crate::outages::Outages;
use crate::rejections::Rejections;
use crate::stage::{Ports, TABLES};

pub struct Run {
    pub ports: Ports,
    pub findings: Findings,
    pub outages: Outages,
    pub rejections: Rejections,
    ledgers: [Ledger; TABLES.len()],
    /// When the latest `SYNC` that succeeded was sent.
    synced: Mutex<Option<Instant>>,
    is_over: AtomicBool,
}

pub struct StopOnDrop<'a>(&'a Run);

impl Run {
    pub fn new(ports: Ports) -> Self {
        let (outages, rejections, synced, is_over) = Default::default();
        Self {
            ports,
            findings: Findings::new(),
            outages,
            rejections,
            ledgers: TABLES.map(Ledger::new),
            synced,
            is_over,
        }
    }

    pub fn ledger(&self, table: &str) -> &Ledger {
        self.ledgers.iter().find(|ledger| ledger.table == table).unwrap()
    }

    pub fn note_sync(&self, sent: Instant) {
        let mut synced = self.synced.lock();
        *synced = synced.max(Some(sent));
    }

    pub fn synced(&self) -> Option<Instant> {
        *self.synced.lock()
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    pub fn stop(&self) {
        self.is_over.store(true, SeqCst);
    }

    /// Keeps a panic from waiting for ever for the other threads.
    pub fn stop_on_drop(&self) -> StopOnDrop<'_> {
        StopOnDrop(self)
    }

    /// Sleeps until `end`, or until the run is over.
    pub fn sleep_until(&self, end: Instant) {
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !self.is_over()) {
            std::thread::sleep(left.min(Duration::from_millis(200)));
        }
    }
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
