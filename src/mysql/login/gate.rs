//! Logs in when the back-off allows it, for every thread that connects to one address.

use std::time::{Duration, Instant};

use mysql::{Conn, DriverError, MySqlError};
use parking_lot::{Condvar, Mutex};

use super::Request;
use super::backoff::{Attempt, Backoff, Verdict};
use super::failure::{ACCESS_DENIED, Failure};
use crate::base::error::{Code, Error, Result};
use crate::base::{Tick, contain};

#[derive(Default)]
pub struct Gate {
    /// Never locked across I/O, so the main thread may lock it.
    backoff: Mutex<Backoff>,
    attempt_ended: Condvar,
}

impl Gate {
    /// While it is too soon to try again, this gives the last attempt's error at once.
    pub(in crate::mysql) fn log_in(&self, request: &Request, timeout: Duration) -> Result<Conn> {
        loop {
            let attempt = self.admit(request, timeout)?;
            let patience = attempt.patience.filter(|patience| *patience > timeout);
            let outcome = match contain(|| self.send(request, &attempt, patience.unwrap_or(timeout))) {
                Some(outcome) => outcome.map_err(|error| (Failure::of(&error, request.has_password()), error.into())),
                None => Err((Failure::BrokenHandshake, Error::internal())),
            };
            match &outcome {
                Ok(_) => self.backoff.lock().succeeded(attempt),
                Err((failure, error)) => self.backoff.lock().failed(attempt, *failure, error.clone(), Tick::now()),
            }
            self.attempt_ended.notify_all();
            // A connection keeps the timeout that it was opened with, so a patient one is replaced.
            if outcome.is_err() || patience.is_none() {
                return outcome.map_err(|(_, error)| error);
            }
        }
    }

    /// Whether logins fail in a way that will not cure itself, so that the gate sets their pace.
    pub fn is_holding(&self) -> bool {
        self.backoff.lock().is_holding()
    }

    /// For an operator who may just have put something right on the server.
    pub fn hurry(&self) {
        self.backoff.lock().hurry();
    }

    fn admit(&self, request: &Request, timeout: Duration) -> Result<Attempt> {
        let (deadline, mut backoff) = (Instant::now() + timeout, self.backoff.lock());
        loop {
            match backoff.ask(request.digest(), Tick::now()) {
                Verdict::Try(attempt) => return Ok(attempt),
                Verdict::Fail(error) => return Err(error),
                Verdict::Wait if self.attempt_ended.wait_until(&mut backoff, deadline).timed_out() => {
                    return Err(Code::MysqlTimeout.because("MySQL did not answer in time"));
                }
                Verdict::Wait => {}
            }
        }
    }

    fn send(&self, request: &Request, attempt: &Attempt, timeout: Duration) -> mysql::Result<Conn> {
        if !request.is_tls_optional() {
            return request.send(timeout);
        }
        if attempt.may_ask_for_tls {
            match request.send(timeout) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) => {
                    self.backoff.lock().found_tls(false, Tick::now());
                }
                outcome => {
                    // Other errors may come before the server has said what it offers.
                    if matches!(outcome, Ok(_) | Err(mysql::Error::MySqlError(MySqlError { code: ACCESS_DENIED, .. })))
                    {
                        self.backoff.lock().found_tls(true, Tick::now());
                    }
                    return outcome;
                }
            }
        }
        request.send_without_tls(timeout)
    }
}
