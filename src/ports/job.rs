//! Work for MySQL. A job is a plain value that goes to a worker, and comes back with its outcome.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::{CallId, Subject};
use crate::base::Tick;
use crate::base::error::{Error, Result};
use crate::binlog::Visibility;
use crate::mysql::{Connector, Session};
use crate::schema::{Mark, TableTag};

pub trait Job: Send + 'static {
    type Output: Send + 'static;

    /// Runs on a worker, and runs again if its connection turns out to have been closed.
    fn run(&self, session: &mut Session, link: &Link) -> Result<Self::Output>;

    fn subject(&self) -> Subject
    where
        Self: Sized,
    {
        Subject::of::<Self>(())
    }

    /// How long each statement may take, if not the module's `timeout-ms`.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// The tables that it reads, if it is a query.
    fn tables(&self) -> Vec<TableTag> {
        Vec::new()
    }
}

/// What a job may use besides its connection.
#[derive(Clone)]
pub struct Link {
    pub connector: Arc<Connector>,
    /// Set while the binlog is followed.
    pub(super) visibility: Option<Arc<Visibility>>,
}

impl Link {
    /// A mark up to which later reads see every logged transaction. MySQL is asked only if that `is_wanted`.
    pub fn watermark(&self, session: &mut Session, is_wanted: bool) -> Result<Mark> {
        let visibility = self.visibility.as_ref().filter(|_| is_wanted);
        visibility.map_or(Ok(Mark::default()), |visibility| visibility.watermark(session))
    }
}

/// A job of any type.
trait AnyJob: Any + Send {
    #[cfg(test)]
    fn name(&self) -> &'static str;

    fn run(&self, session: &mut Session, link: &Link) -> Result<Box<dyn Any + Send>>;
}

impl<J: Job> AnyJob for J {
    #[cfg(test)]
    fn name(&self) -> &'static str {
        std::any::type_name::<J>().rsplit("::").next().unwrap_or_default()
    }

    fn run(&self, session: &mut Session, link: &Link) -> Result<Box<dyn Any + Send>> {
        Ok(Box::new(Job::run(self, session, link)?))
    }
}

/// A job on its way to MySQL.
pub struct Task {
    job: Box<dyn AnyJob>,
    subject: Subject,
    timeout: Option<Duration>,
    call: Option<CallId>,
    sent: Tick,
}

impl Task {
    pub fn new(job: impl Job) -> Self {
        Self { subject: job.subject(), timeout: job.timeout(), job: Box::new(job), call: None, sent: Tick::default() }
    }

    pub fn subject(&self) -> Subject {
        self.subject
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// No two tasks are sent at the same time, so this tells them apart.
    pub fn sent_at(self, sent: Tick) -> Self {
        Self { sent, ..self }
    }

    /// Has the outcome go to a waiting call, and not to a feature.
    pub fn for_call(self, call: CallId) -> Self {
        Self { call: Some(call), ..self }
    }

    pub fn call(&self) -> Option<CallId> {
        self.call
    }

    #[cfg(test)]
    pub fn name(&self) -> &'static str {
        self.job.name()
    }

    /// The job, if it is a `J`.
    pub fn job<J: Job>(&self) -> Option<&J> {
        (&*self.job as &dyn Any).downcast_ref()
    }

    pub(super) fn run(&self, session: &mut Session, link: &Link) -> Result<Box<dyn Any + Send>> {
        self.job.run(session, link)
    }

    /// A successful `outcome` must hold the job's own `Output`.
    pub fn finish(self, outcome: Result<Box<dyn Any + Send>>) -> Finished {
        Finished(Some((self, outcome)))
    }
}

/// A job with its outcome, until whoever sent it takes it.
pub struct Finished(Option<(Task, Result<Box<dyn Any + Send>>)>);

const OWN_OUTPUT: &str = "a job comes back with its own output";

impl Finished {
    pub fn call(&self) -> Option<CallId> {
        self.0.as_ref()?.0.call
    }

    pub fn sent(&self) -> Option<Tick> {
        Some(self.0.as_ref()?.0.sent)
    }

    pub fn error(&self) -> Option<&Error> {
        self.0.as_ref()?.1.as_ref().err()
    }

    /// The job and its outcome, if it is a `J`.
    pub fn get<J: Job>(&self) -> Option<(&J, Result<&J::Output>)> {
        let (task, outcome) = self.0.as_ref()?;
        let job = task.job()?;
        Some((job, outcome.as_ref().map(|output| output.downcast_ref().expect(OWN_OUTPUT)).map_err(Error::clone)))
    }

    pub fn take<J: Job>(&mut self) -> Option<(J, Result<J::Output>)> {
        let (task, outcome) = self.0.take_if(|(task, _)| task.job::<J>().is_some())?;
        let job = (task.job as Box<dyn Any>).downcast().ok()?;
        Some((*job, outcome.map(|output| *output.downcast().expect(OWN_OUTPUT))))
    }
}
