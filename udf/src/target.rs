//! One item of `servers`, and the primaries that stand for it: itself, the primary that has taken over from it, or
//! all those of its cluster.
//!
//! A thread of its own finds them. It asks again every so often where they can change unannounced, and otherwise
//! when a reply shows that they have.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, RwLock};

use crate::config::Config;
use crate::discovery::{self, Address, Found};
use crate::link::Link;
use crate::log;

const PACE: Duration = Duration::from_millis(500);

pub struct Target {
    config: Arc<Config>,
    index: usize,
    layout: RwLock<Arc<Layout>>,
    rounds: Arc<(Mutex<Rounds>, Condvar)>,
}

#[derive(Default)]
struct Rounds {
    wanted: u64,
    done: u64,
}

pub struct Layout {
    /// `None` is the address in the config file.
    pub primaries: Vec<(Option<Address>, Arc<Link>)>,
    found: Found,
}

impl Layout {
    pub fn is_cluster(&self) -> bool {
        !self.found.slots.is_empty()
    }

    pub fn link_for(&self, key: &[u8]) -> &Arc<Link> {
        let slot = crate::hash_slot::slot(key);
        let range = self.found.slots.iter().find(|(slots, _)| slots.contains(&slot));
        &self.primaries[range.map_or(0, |(_, primary)| *primary)].1
    }
}

impl Target {
    pub fn new(config: &Arc<Config>, index: usize) -> Result<Arc<Self>, String> {
        let primaries = vec![(None, Link::new(config.client(index, None)?, config.timeout()))];
        let layout = RwLock::new(Arc::new(Layout { primaries, found: Found::default() }));
        let rounds = Arc::new((Mutex::new(Rounds { wanted: 1, done: 0 }), Condvar::new()));
        let target = Arc::new(Self { config: config.clone(), index, layout, rounds: rounds.clone() });
        let weak = Arc::downgrade(&target);
        let thread = std::thread::Builder::new().name("mycache-find".into()).spawn(move || Self::watch(&weak, &rounds));
        thread.map(|_| target).map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// Waits for the first search, but never twice.
    pub fn layout(&self, deadline: Instant) -> Arc<Layout> {
        let mut rounds = self.rounds.0.lock();
        if rounds.done == 0 {
            self.rounds.1.wait_while_until(&mut rounds, |rounds| rounds.done == 0, deadline);
            rounds.done = rounds.done.max(1);
        }
        drop(rounds);
        self.layout.read().clone()
    }

    /// Has the primaries found again, and waits for that until `deadline`.
    pub fn search(&self, deadline: Instant) {
        let mut rounds = self.rounds.0.lock();
        rounds.wanted += 1;
        let wanted = rounds.wanted;
        self.rounds.1.notify_all();
        self.rounds.1.wait_while_until(&mut rounds, |rounds| rounds.done < wanted, deadline);
    }

    /// For a redirect, which may name a node that has no slots yet.
    pub fn link_to(&self, address: &Address) -> Option<Arc<Link>> {
        let layout = self.layout.read().clone();
        let known = layout.primaries.iter().find(|(own, _)| own.as_ref() == Some(address));
        known.map(|(_, link)| link.clone()).or_else(|| self.new_link(Some(address)).map(Link::for_keys_only))
    }

    fn new_link(&self, address: Option<&Address>) -> Option<Arc<Link>> {
        Some(Link::new(self.config.client(self.index, address).ok()?, self.config.timeout()))
    }

    fn watch(target: &Weak<Self>, rounds: &(Mutex<Rounds>, Condvar)) {
        let (mut answered, mut is_settled, mut is_first) = (0, false, true);
        while let Some(target) = target.upgrade() {
            let wanted = rounds.0.lock().wanted;
            if wanted > answered || !is_settled {
                let known = target.layout.read().found.clone();
                let found = discovery::find(&target.config, target.index, &known);
                is_settled = found.as_ref().is_some_and(|found| found.is_alone());
                found.filter(|found| *found != known).into_iter().for_each(|found| target.adopt(found, is_first));
            }
            drop(target);
            (answered, is_first) = (wanted, false);
            let mut state = rounds.0.lock();
            state.done = state.done.max(wanted);
            rounds.1.notify_all();
            rounds.1.wait_while_for(&mut state, |state| state.wanted == answered, PACE);
        }
    }

    fn adopt(&self, found: Found, is_first: bool) {
        let old = self.layout.read().clone();
        let primaries = found.addresses().into_iter().map(|address| {
            let kept = old.primaries.iter().find(|(own, _)| *own == address).map(|(_, link)| link.clone());
            let link = kept.or_else(|| {
                let link = self.new_link(address.as_ref())?;
                // It may have been a primary for a while. Connecting tells it so.
                if !is_first {
                    log(&format!("Redis at {} is a primary now", link.address()));
                    link.count_loss();
                    link.take(Instant::now() + self.config.timeout()).into_iter().for_each(|own| link.keep_unused(own));
                }
                Some(link)
            });
            Some((address, link?))
        });
        if let Some(primaries) = primaries.collect() {
            *self.layout.write() = Arc::new(Layout { primaries, found });
        }
    }
}
