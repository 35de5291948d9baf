//! The real MySQL, reached through a pool, worker threads, a monitor and the binlog's threads.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use super::{Binlog, Connect, Finished, Link, Mysql, Task};
use crate::base::error::Error;
use crate::base::{HashMap, Problem, Tick, contain};
use crate::binlog::{Bookmark, Change, Feed, probe_interval};
use crate::config::Rules;
use crate::mysql::{Connector, Gate, Monitor, Pace, Pool, Session, Sighting, Workers};
use crate::schema::{Definition, Mark, TableId};

/// Each check opens a connection. Under a bound too short for this pace, some reads miss and confirm the address.
const SHORTEST_MONITOR_INTERVAL: Duration = Duration::from_millis(25);

/// The threads call `wake` whenever they have something for the main thread.
pub fn connect_on_threads(wake: fn()) -> Connect {
    let workers = Rc::new(Workers::default());
    // A server's count of failed logins outlives a source, so its gate does too.
    let gates = RefCell::new(HashMap::<String, Arc<Gate>>::default());
    Box::new(move |settings| {
        let address = settings.access.address.clone()?;
        let gate = gates.borrow_mut().entry(address.location()).or_default().clone();
        let connector = Arc::new(Connector::new(settings.access.clone(), address, gate));
        let monitor = Monitor::start(connector.clone(), pace(&settings.rules), wake);
        // The node tries to start again at its next tick.
        let monitor = monitor.expect("the machine lets a thread start");
        Some(Box::new(Threads {
            pool: Arc::new(Pool::new(connector.clone(), settings.rules.pool_size, settings.rules.timeout)),
            link: Rc::new(RefCell::new(Link { connector, visibility: None })),
            monitor,
            workers: workers.clone(),
            finished: channel(),
            wake,
        }))
    })
}

struct Threads {
    /// Shared with `FollowedBinlog`, which fills in the visibility.
    link: Rc<RefCell<Link>>,
    pool: Arc<Pool>,
    monitor: Monitor,
    workers: Rc<Workers>,
    finished: (Sender<Finished>, Receiver<Finished>),
    wake: fn(),
}

fn pace(rules: &Rules) -> Pace {
    Pace { interval: probe_interval(rules.max_stale).max(SHORTEST_MONITOR_INTERVAL), timeout: rules.timeout }
}

impl Threads {
    /// Closing a connection writes to the network, so a worker does it.
    fn close(&self, sessions: Vec<Session>) {
        if !sessions.is_empty() {
            self.discard(Box::new(sessions));
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.close(self.pool.retire());
    }
}

impl Mysql for Threads {
    fn location(&self) -> String {
        self.link.borrow().connector.location()
    }

    fn submit(&mut self, task: Task, confirmed_since: Tick) {
        let pool = self.pool.clone();
        let (link, finished, wake) = (self.link.borrow().clone(), self.finished.0.clone(), self.wake);
        self.workers.run(move || {
            let outcome = contain(|| pool.read(confirmed_since, task.timeout(), |session| task.run(session, &link)));
            if finished.send(task.finish(outcome.unwrap_or_else(|| Err(Error::internal())))).is_ok() {
                wake();
            }
        });
    }

    fn next_finished(&mut self) -> Option<Finished> {
        self.close(self.pool.take_unneeded());
        self.finished.1.try_recv().ok()
    }

    fn sighting(&self) -> Sighting {
        self.link.borrow().connector.sighting()
    }

    fn server_name(&self) -> Option<String> {
        self.link.borrow().connector.server_name()
    }

    fn is_balanced(&self) -> bool {
        self.link.borrow().connector.is_balanced()
    }

    fn concern(&self) -> Option<Problem> {
        Some(self.monitor.concern()?.problem())
    }

    fn set_rules(&mut self, rules: &Rules) {
        self.monitor.set_pace(pace(rules));
    }

    fn renew_connections(&mut self, rules: &Rules) {
        self.close(self.pool.renew(rules.pool_size, rules.timeout));
    }

    fn hurry_login(&self) {
        self.link.borrow().connector.gate().hurry();
    }

    fn follow_binlog(&mut self, rules: &Rules, resume: Option<Bookmark>) -> Option<Box<dyn Binlog>> {
        let feed = Feed::follow_binlog(self.link.borrow().connector.clone(), rules.max_stale, resume, self.wake);
        let feed = feed.inspect_err(|error| log::warn!("cannot follow the binlog: {error}")).ok()?;
        Some(Box::new(FollowedBinlog { feed, link: self.link.clone() }))
    }

    fn run_aside(&self, work: Box<dyn FnOnce() + Send>) {
        let wake = self.wake;
        self.workers.run(move || {
            work();
            wake();
        });
    }

    fn discard(&self, value: Box<dyn Send>) {
        self.workers.run(move || drop(value));
    }
}

struct FollowedBinlog {
    feed: Feed,
    link: Rc<RefCell<Link>>,
}

impl Binlog for FollowedBinlog {
    fn next_change(&mut self) -> Option<Change> {
        let change = self.feed.next_change()?;
        match &change {
            Change::Following(_, visibility) | Change::Resuming(_, visibility) => {
                self.link.borrow_mut().visibility = Some(visibility.clone());
            }
            Change::Unavailable(_) => self.link.borrow_mut().visibility = None,
            _ => {}
        }
        Some(change)
    }

    fn watch(&mut self, id: TableId, def: &Definition) -> Mark {
        self.feed.watchlist.add(id, def);
        self.link.borrow().visibility.as_ref().map_or(Mark::default(), |visibility| visibility.latest())
    }

    fn unwatch(&mut self, id: TableId, def: &Definition) {
        self.feed.watchlist.remove(id, def);
    }

    fn request_probe(&mut self) -> u64 {
        self.feed.request_probe()
    }

    fn release(&mut self) {
        self.feed.release();
    }

    fn set_max_stale(&mut self, max_stale: Duration) {
        self.feed.set_max_stale(max_stale);
    }
}
