//! A model of one source's connections: its jobs on their way, and which server they reach.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::database::Database;
use super::follower::Follower;
use super::jobs::Progress;
use crate::base::error::{Code, Result};
use crate::base::{Problem, Tick};
use crate::binlog::Bookmark;
use crate::config::Rules;
use crate::mysql::Sighting;
use crate::ports::{Binlog, Finished, Mysql, Task};

pub struct Running {
    pub task: Task,
    pub confirmed_since: Tick,
    /// The epoch of its connection, once it has one.
    pub epoch: Option<u64>,
    pub progress: Progress,
    /// Set once it has ended, while the outcome is on its way.
    pub outcome: Option<Result<Box<dyn Any + Send>>>,
}

#[derive(Default)]
pub struct Connection {
    pub running: Vec<Running>,
    pub finished: VecDeque<Finished>,
    pub follower: Option<Rc<RefCell<Follower>>>,
    pub sighting: Sighting,
    /// The server that the open connections reach, and how many transactions were visible when it was last the primary.
    pub server: u64,
    pub last_visible: usize,
    /// Its source has been dropped. Jobs that are out still run.
    pub is_closed: bool,
}

impl Connection {
    /// Opens a new connection, which finds the server that the address leads to now.
    pub fn confirm(&mut self, database: &Database, now: Tick) {
        if self.server != database.server {
            (self.server, self.sighting.epoch) = (database.server, self.sighting.epoch + 1);
        }
        self.sighting.confirmed = now;
    }

    /// Hands the outcome of the job at `index` to the node.
    pub fn deliver(&mut self, index: usize) {
        let Running { task, epoch, outcome, .. } = self.running.remove(index);
        let replaced = || Err(Code::MysqlDown.because("another server has taken the address"));
        let outcome =
            outcome.filter(|_| epoch.is_none_or(|epoch| epoch == self.sighting.epoch)).unwrap_or_else(replaced);
        self.finished.push_back(task.finish(outcome));
    }
}

pub struct Port(pub Rc<RefCell<Connection>>);

impl Drop for Port {
    fn drop(&mut self) {
        self.0.borrow_mut().is_closed = true;
    }
}

impl Mysql for Port {
    fn location(&self) -> String {
        "db:3306".into()
    }

    fn submit(&mut self, task: Task, confirmed_since: Tick) {
        let running = Running { task, confirmed_since, epoch: None, progress: Progress::default(), outcome: None };
        self.0.borrow_mut().running.push(running);
    }

    fn next_finished(&mut self) -> Option<Finished> {
        self.0.borrow_mut().finished.pop_front()
    }

    fn sighting(&self) -> Sighting {
        Sighting { quoting: Some(Default::default()), ..self.0.borrow().sighting }
    }

    fn server_name(&self) -> Option<String> {
        None
    }

    fn is_balanced(&self) -> bool {
        false
    }

    fn concern(&self) -> Option<Problem> {
        None
    }

    fn set_rules(&mut self, _: &Rules) {}

    fn renew_connections(&mut self, _: &Rules) {}

    fn hurry_login(&self) {}

    fn follow_binlog(&mut self, _: &Rules, resume: Option<Bookmark>) -> Option<Box<dyn Binlog>> {
        let follower = Rc::new(RefCell::new(Follower::new(resume)));
        self.0.borrow_mut().follower = Some(follower.clone());
        Some(Box::new(follower))
    }

    fn run_aside(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn discard(&self, _: Box<dyn Send>) {}
}
