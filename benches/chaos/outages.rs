//! When the run itself has taken something away, so that failures and pauses at those times are counted apart.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Redis,
    Mysql,
    /// The module's connections to MySQL.
    Network,
}

enum Outage {
    Ongoing,
    Ended(Instant),
}

/// The latest outage of each part.
#[derive(Default)]
pub struct Outages(Mutex<HashMap<Part, Outage>>);

impl Outages {
    pub fn during(&self, part: Part, fault: impl FnOnce()) {
        self.0.lock().insert(part, Outage::Ongoing);
        fault();
        self.0.lock().insert(part, Outage::Ended(Instant::now()));
    }

    /// Whether one of `parts` was out at some time between `start` and now.
    pub fn any_since(&self, start: Instant, parts: &[Part]) -> bool {
        let latest = self.0.lock();
        parts.iter().filter_map(|part| latest.get(part)).any(|outage| match outage {
            Outage::Ongoing => true,
            Outage::Ended(end) => *end >= start,
        })
    }
}
