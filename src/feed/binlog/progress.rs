//! Matches probes with the reader's position. Once the reader has passed the place where the log ended at some
//! moment, the cache is current as of that moment.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::cursor::Position;
use crate::cache::Tick;
use crate::feed::{Change, Outbox};

/// When the reader is this far behind, the newest waiting probe gives way to the next.
const MOST_PROBES: usize = 1000;

pub struct Probe {
    pub as_of: Tick,
    pub request: u64,
    pub end: Position,
}

pub struct Progress {
    state: Mutex<State>,
    outbox: Outbox,
}

struct State {
    /// Every change up to here has been sent.
    reached: Position,
    /// Nothing is current until the reader gets here; see `Helper::relied_until`.
    hold: Position,
    probes: VecDeque<Probe>,
}

impl Progress {
    pub fn new(start: Position, outbox: Outbox) -> Self {
        Self { state: Mutex::new(State { reached: start, hold: start, probes: VecDeque::new() }), outbox }
    }

    pub fn reached(&self) -> Position {
        self.state.lock().reached
    }

    pub fn advance(&self, position: Position, hold: Position) {
        self.update(|state| (state.reached, state.hold) = (position, hold));
    }

    pub fn add(&self, probe: Probe) {
        self.update(|state| {
            state.probes.truncate(MOST_PROBES);
            state.probes.push_back(probe);
        });
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let (reached, is_held) = (state.reached, state.reached < state.hold);
        let passed = std::iter::from_fn(|| state.probes.pop_front_if(|probe| !is_held && probe.end <= reached)).last();
        drop(state);
        if let Some(Probe { as_of, request, .. }) = passed {
            self.outbox.send(Change::Current { as_of, request });
        }
    }
}
