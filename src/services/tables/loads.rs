//! The definitions that are waiting for a connection or being read, and the calls that wait for each.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crate::base::{HashMap, Tick};
use crate::ports::CallId;
use crate::schema::{Name, Origin};

/// A load that takes longer is probably waiting for a lock, and must not hold up the calls for other tables.
const SLOW_LOAD: Duration = Duration::from_millis(20);

/// However many new shapes clients send, they take no more connections or room than this.
const QUICK_SHAPES_AT_ONCE: usize = 2;
const MOST_QUEUED_SHAPES: usize = 256;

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
    /// Those of shapes go last.
    shapes: VecDeque<Name>,
    running: HashMap<Name, Load>,
}

fn is_shape(name: &Name) -> bool {
    matches!(name, Name::Shape(_))
}

impl Loads {
    /// A call never joins a running load, which may have missed the table's creation.
    pub fn add(&mut self, name: Name, call: Option<CallId>, deadline: Tick) {
        let known = self.queued.get(&name);
        if is_shape(&name) {
            self.shapes.extend(known.is_none().then(|| name.clone()));
        } else if call.is_some() && known.is_none_or(|load| load.calls.is_empty()) {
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

    pub fn has_room_for_shape(&self, name: &Name) -> bool {
        self.shapes.len() < MOST_QUEUED_SHAPES || self.contains(name)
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

    /// Not counting shapes.
    pub fn running(&self) -> usize {
        self.running.keys().filter(|name| !is_shape(name)).count()
    }

    pub fn overtake(&mut self, concerns: Concerns) {
        for load in self.running.values_mut() {
            load.overtaken_by.push(concerns.clone());
        }
    }

    /// Starts the next load. Up to `most` run at once, and as many again for calls.
    pub fn start_next(&mut self, now: Tick, most: usize) -> Option<Name> {
        if self.awaited.is_empty() && self.unawaited.is_empty() && self.shapes.is_empty() {
            return None;
        }
        let quick = |of_shapes: bool| {
            let loads = self.running.iter().filter(|(name, _)| is_shape(name) == of_shapes).map(|(_, load)| load);
            loads.filter(|load| !load.calls.is_empty() && now.since(load.started) < SLOW_LOAD).count()
        };
        let shapes_may_start = quick(true) < QUICK_SHAPES_AT_ONCE && self.running.len() - self.running() < 2 * most;
        let may_start = [quick(false) < most, self.running() < most, shapes_may_start];
        let orders = [&mut self.awaited, &mut self.unawaited, &mut self.shapes];
        for (order, _) in orders.into_iter().zip(may_start).filter(|(_, may_start)| *may_start) {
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
