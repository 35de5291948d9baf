//! The pool of connections. It has no thread of its own, and no limit, because the scheduler limits the jobs.
//!
//! A job that finds no idle connection opens one on its worker, so several open at once. Connections are never pinged:
//! a job that finds its connection dead is repeated on another. While MySQL cannot be reached, jobs fail at once and
//! one attempt at a time goes out, at a fixed pace.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Connector, Session};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};

const RETRY_PACE: Duration = Duration::from_millis(250);
/// How long a connection beyond the pool's size stays open without a job.
const SPARE_LIFETIME: Duration = Duration::from_secs(3);

pub struct Pool {
    connector: Arc<Connector>,
    /// Never locked across I/O, so the main thread may lock it.
    state: Mutex<State>,
    returned: Condvar,
}

struct State {
    size: usize,
    timeout: Duration,
    /// Rises at each renewal. A connection from before is closed when its job ends.
    generation: u64,
    /// Each with the time of its return, oldest first. Jobs take the newest, so that the others grow old.
    idle: Vec<(Instant, Session)>,
    lent: usize,
    /// When the last attempt to connect was made, if it failed.
    failure: Option<(Instant, Error)>,
}

/// A connection that a job has. Dropping this closes the connection unless it has been put in `reusable`.
struct Loan<'a> {
    pool: &'a Pool,
    generation: u64,
    reusable: Option<Session>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.lent -= 1;
        if let Some(session) = self.reusable.take_if(|_| state.generation == self.generation) {
            state.idle.push((Instant::now(), session));
        }
        self.pool.returned.notify_all();
    }
}

impl Pool {
    /// `size` connections stay open however long they are idle.
    pub fn new(connector: Arc<Connector>, size: usize, timeout: Duration) -> Self {
        let state = State { size, timeout, generation: 0, idle: Vec::new(), lent: 0, failure: None };
        Self { connector, state: Mutex::new(state), returned: Condvar::new() }
    }

    /// Takes new settings, and retires the connections.
    pub fn renew(&self, size: usize, timeout: Duration) -> Vec<Session> {
        let mut state = self.state.lock();
        (state.size, state.timeout, state.failure) = (size, timeout, None);
        drop(state);
        self.retire()
    }

    /// Later jobs get new connections. Gives the idle ones, for the caller to close.
    pub fn retire(&self) -> Vec<Session> {
        let mut state = self.state.lock();
        state.generation += 1;
        state.idle.drain(..).map(|(_, session)| session).collect()
    }

    /// Gives the connections beyond the pool's size that have been idle for long, for the caller to close.
    pub fn take_unneeded(&self) -> Vec<Session> {
        let mut state = self.state.lock();
        let beyond_size = (state.idle.len() + state.lent).saturating_sub(state.size);
        let old = state.idle.iter().take(beyond_size).take_while(|(since, _)| since.elapsed() > SPARE_LIFETIME).count();
        state.idle.drain(..old).map(|(_, session)| session).collect()
    }

    /// Runs `read`, and repeats it if its connection turns out to have been closed. A caller that writes must make sure
    /// that repeating is safe.
    ///
    /// Before `read` runs, the address is confirmed to have led to the connection's server at some time from
    /// `confirmed_since` on. `own_timeout` replaces the pool's limit for each statement.
    pub fn read<T>(
        &self,
        confirmed_since: Tick,
        own_timeout: Option<Duration>,
        mut read: impl FnMut(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let state = self.state.lock();
        let (deadline, mut retries) = (Instant::now() + state.timeout, state.idle.len() + state.lent + 1);
        let timeout = own_timeout.unwrap_or(state.timeout);
        drop(state);
        loop {
            let (mut loan, mut session) = self.borrow(timeout, deadline)?;
            let outcome = self.connector.confirm(&mut session, confirmed_since).and_then(|()| read(&mut session));
            let outcome = self.connector.check_epoch(&session).and(outcome);
            let is_reusable = match &outcome {
                // The job may have left a transaction open, or a setting changed.
                Err(error) if error.is_server_timeout() => session.restore().is_ok(),
                Err(error) => !error.is_outage(),
                Ok(_) => true,
            };
            loan.reusable = is_reusable.then_some(session);
            match outcome {
                Err(error) if error.code == Code::MysqlDown && retries > 0 && Instant::now() < deadline => retries -= 1,
                outcome => return outcome,
            }
        }
    }

    fn borrow(&self, timeout: Duration, deadline: Instant) -> Result<(Loan<'_>, Session)> {
        loop {
            if let Some(borrowed) = self.take_idle(timeout) {
                return Ok(borrowed);
            }
            let error = match self.open(timeout) {
                Ok(borrowed) if Instant::now() < deadline => return Ok(borrowed),
                Ok((mut loan, session)) => {
                    loan.reusable = Some(session);
                    let location = self.connector.location();
                    Code::MysqlTimeout.because(format!("MySQL at {location} accepted no connection in time"))
                }
                Err(error) => error,
            };
            // At `max_connections` the open connections still work, so the job waits for one of them.
            let mut state = self.state.lock();
            let has_idle = |state: &State| state.idle.iter().any(|(_, session)| session.timeout == timeout);
            let is_hopeless = |state: &State| !has_idle(state) && state.lent == 0;
            let next_attempt = deadline.min(Instant::now() + RETRY_PACE);
            self.returned.wait_while_until(&mut state, |state| !has_idle(state) && state.lent > 0, next_attempt);
            if is_hopeless(&state) || Instant::now() >= deadline {
                return Err(error);
            }
        }
    }

    /// A socket's time limit is fixed when it is opened, so only a connection with the job's own will do.
    fn take_idle(&self, timeout: Duration) -> Option<(Loan<'_>, Session)> {
        loop {
            let mut state = self.state.lock();
            let Some(index) = state.idle.iter().rposition(|(_, session)| session.timeout == timeout) else {
                // One of the others makes room for the new one.
                let is_full = !state.idle.is_empty() && state.idle.len() + state.lent >= state.size;
                let _closed = is_full.then(|| state.idle.remove(0));
                drop(state);
                return None;
            };
            let (_, session) = state.idle.remove(index);
            let generation = state.generation;
            let loan = self.lend(&mut state, generation);
            drop(state);
            if self.connector.check_epoch(&session).is_ok() {
                return Some((loan, session));
            }
        }
    }

    fn open(&self, timeout: Duration) -> Result<(Loan<'_>, Session)> {
        let mut state = self.state.lock();
        let (generation, was_up) = (state.generation, state.failure.is_none());
        if let Some((attempted, error)) = &mut state.failure {
            // The gate has a pace of its own, and sees a corrected file at once.
            if attempted.elapsed() < RETRY_PACE && !self.connector.gate().is_holding() {
                return Err(error.clone());
            }
            *attempted = Instant::now();
        }
        drop(state);
        // One connection that is killed while it is being opened is no outage.
        let (began, attempt) = (Instant::now(), || self.connector.connect(timeout));
        let outcome =
            attempt().or_else(|error| if was_up && began.elapsed() < timeout / 2 { attempt() } else { Err(error) });
        let mut state = self.state.lock();
        state.failure = outcome.as_ref().err().map(|error| (Instant::now(), error.clone()));
        outcome.map(|session| (self.lend(&mut state, generation), session))
    }

    fn lend(&self, state: &mut State, generation: u64) -> Loan<'_> {
        state.lent += 1;
        Loan { pool: self, generation, reusable: None }
    }
}
