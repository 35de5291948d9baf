//! What a feature is handed. It holds no other feature, so features affect each other only through events.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Alarm, Calls, Event, Feed, Health, Scheduler, Tables, Topology};
use crate::base::{Allowance, Clock, Tick};
use crate::cache::Cache;
use crate::config::catalog::Catalog;
use crate::config::{Rules, Settings};
use crate::ports::{Job, Redis, Subject, Task};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Redis is loading or has just changed its role. Whatever runs next starts the source anew.
    Unknown,
    /// A primary that has yet to find out whether the stored entries may be used.
    Starting,
    Primary,
    Replica,
}

pub struct Context<'a> {
    pub redis: &'a mut dyn Redis,
    pub role: Role,
    pub clock: &'a Clock,
    pub settings: &'a Settings,
    pub catalog: &'a Arc<Catalog>,
    pub topology: &'a mut Topology,
    pub calls: &'a mut Calls,
    pub alarm: &'a mut Alarm,
    /// Every feature hears these before the next call, change or job result is handled.
    pub events: &'a mut VecDeque<Event>,
    pub cache: &'a mut Cache,
    pub scheduler: &'a mut Scheduler,
    pub feed: &'a mut Feed,
    pub tables: &'a mut Tables,
    pub health: &'a mut Health,
}

impl<'a> Context<'a> {
    pub fn now(&self) -> Tick {
        self.clock.now()
    }

    pub fn rules(&self) -> &'a Rules {
        &self.settings.rules
    }

    pub fn prefix(&self) -> &'a str {
        &self.settings.place.prefix
    }

    pub fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }

    /// Whether a job could go out whose subject has no other job out.
    pub fn has_free_connection(&self) -> bool {
        self.scheduler.has_free_connection(self.rules(), self.now())
    }

    /// Whether a job with this subject may go out now.
    pub fn may_send(&self, subject: Subject) -> bool {
        self.scheduler.admits(subject, std::iter::empty(), self.rules(), self.now())
    }

    /// Sends a job whose outcome goes to `Feature::finish_job`. The caller has asked one of the two above.
    pub fn submit(&mut self, job: impl Job) {
        let (tables, rules, now) = (job.tables(), self.rules(), self.clock.event());
        self.scheduler.submit(Task::new(job), tables, rules, now);
    }

    /// The memory for a job that reads rows. It must be kept for as long as they are.
    pub fn allowance(&self) -> Allowance {
        self.scheduler.bytes().allowance(self.rules())
    }

    pub fn wake_at(&mut self, due: Tick) {
        self.alarm.ring_at(self.redis, self.clock.now(), due);
    }

    /// Whether this is a primary with entries from an earlier run that no loaded table has claimed yet.
    pub fn is_inheriting(&self) -> bool {
        self.cache.offered().next().is_some() && !self.redis.is_replica()
    }
}
