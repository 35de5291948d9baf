//! The definitions that are waiting for a connection or being read, and the calls that wait for each.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::base::{HashMap, Tick};
use crate::ports::CallId;
use crate::schema::{Name, Origin};

/// A load that takes longer is probably waiting for a lock, and must not hold up the calls for other tables.
const SLOW_LOAD: Duration = Duration::from_millis(20);

/// Picks what a DDL statement or a new catalog has changed.
pub type Concerns = Rc<dyn Fn(Origin) -> bool>;

#[derive(Default)]
pub struct Load {
    pub calls: Vec<CallId>,
    /// What changed while the load was running. A definition that any of it concerns may be out of date.
    pub overtaken_by: Vec<Concerns>,
    deadline: Tick,
    started: Tick,
}

#[derive(Default)]
pub struct Loads {
    queued: HashMap<Name, Load>,
    /// The order of the queued loads that a call waits for, and of the others. Both may list one that has gone.
    awaited: VecDeque<Name>,
    unawaited: VecDeque<Name>,
    running: HashMap<Name, Load>,
}

impl Loads {
    /// A call never joins a running load, which may have missed the table's creation.
    pub fn add(&mut self, name: Name, call: Option<CallId>, deadline: Tick) {
        let known = self.queued.get(&name);
        if call.is_some() && known.is_none_or(|load| load.calls.is_empty()) {
            self.awaited.push_back(name.clone());
        } else if known.is_none() {
            self.unawaited.push_back(name.clone());
        }
        let load = self.queued.entry(name).or_default();
        load.calls.extend(call);
        load.deadline = load.deadline.max(deadline);
    }

    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.running.keys().chain(self.queued.keys())
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.queued.contains_key(name) || self.running.contains_key(name)
    }

    pub fn is_running(&self, name: &Name) -> bool {
        self.running.contains_key(name)
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn overtake(&mut self, concerns: Concerns) {
        for load in self.running.values_mut() {
            load.overtaken_by.push(concerns.clone());
        }
    }

    /// Starts the next load. Up to `most` run at once, and as many again for calls.
    pub fn start_next(&mut self, now: Tick, most: usize) -> Option<Name> {
        if self.awaited.is_empty() && self.unawaited.is_empty() {
            return None;
        }
        let for_calls =
            self.running.values().filter(|load| !load.calls.is_empty() && now.since(load.started) < SLOW_LOAD);
        let orders = [(for_calls.count(), &mut self.awaited), (self.running.len(), &mut self.unawaited)];
        for (_, order) in orders.into_iter().filter(|(running, _)| *running < most) {
            while let Some(index) = order.iter().position(|name| !self.running.contains_key(name)) {
                let name = order.remove(index)?;
                if let Some(load) = self.queued.remove(&name).filter(|load| load.deadline > now) {
                    self.running.insert(name.clone(), Load { started: now, ..load });
                    return Some(name);
                }
            }
        }
        None
    }

    /// Starts one that was not queued, and is not running.
    pub fn start(&mut self, name: Name, now: Tick) {
        self.running.insert(name, Load { started: now, ..Load::default() });
    }

    pub fn end(&mut self, name: &Name) -> Option<Load> {
        self.running.remove(name)
    }

    /// Ends a queued load that has become needless, and gives its calls.
    pub fn cancel(&mut self, name: &Name) -> Vec<CallId> {
        self.queued.remove(name).map(|load| load.calls).unwrap_or_default()
    }
}
