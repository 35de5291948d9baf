//! A load's connections. They open again after a failure, and count their calls in the findings.

use std::time::{Duration, Instant};

use redis::Value;
use testbed::{Client, Database, text};

use crate::findings::Call;
use crate::ledger::Outcome;
use crate::outages::Part;
use crate::run::Run;

/// Failures this soon after an outage count as part of it.
const RECOVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Failure {
    /// Nothing was sent.
    Unreachable,
    Closed,
    /// The server's error, which begins with its code.
    Refused(String),
}

impl Failure {
    fn code(&self) -> &str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Closed => "closed",
            Self::Refused(error) => error.split(' ').next().unwrap(),
        }
    }
}

/// What a reply to a `MYCACHE` write says, by the rules in docs/writes.md.
pub fn outcome_of(reply: &Result<Value, Failure>) -> Outcome {
    match reply {
        Ok(_) => Outcome::Acknowledged,
        Err(Failure::Closed) => Outcome::Unknown,
        Err(Failure::Refused(error)) if error.contains("the outcome of the write is unknown") => Outcome::Unknown,
        Err(_) => Outcome::NotWritten,
    }
}

/// Counts the calls of one connection.
struct Meter<'a> {
    run: &'a Run,
    load: &'static str,
    /// The parts whose outages explain a failure.
    needs: &'static [Part],
    /// A connection that was closed while it was idle fails only at its next call.
    idle_since: Instant,
}

impl<'a> Meter<'a> {
    fn new(run: &'a Run, load: &'static str, needs: &'static [Part]) -> Self {
        Self { run, load, needs, idle_since: Instant::now() }
    }

    fn count(&mut self, began: Instant, failure: Option<&Failure>) {
        let start = if matches!(failure, Some(Failure::Closed)) { self.idle_since.min(began) } else { began };
        let is_in_outage = self.run.outages.any_since(start - RECOVERY, self.needs);
        let error_code = failure.map(Failure::code);
        self.run.findings.count(Call { load: self.load, took: began.elapsed(), error_code, is_in_outage });
        self.idle_since = Instant::now();
    }
}

pub struct ToRedis<'a> {
    client: Option<Client>,
    meter: Meter<'a>,
}

impl<'a> ToRedis<'a> {
    pub fn new(run: &'a Run, load: &'static str) -> Self {
        Self { client: None, meter: Meter::new(run, load, &[Part::Redis, Part::Mysql, Part::Network]) }
    }

    pub fn call(&mut self, line: &str) -> Result<Value, Failure> {
        self.pipeline(&[line]).remove(0)
    }

    pub fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<Result<Value, Failure>> {
        let began = Instant::now();
        if self.client.is_none() {
            self.client = Client::try_connect(self.meter.run.ports.redis, "").ok();
        }
        let replies = match &mut self.client {
            Some(client) => exchange(client, lines),
            None => vec![Err(Failure::Unreachable); lines.len()],
        };
        if matches!(replies.last(), Some(Err(Failure::Closed))) {
            self.client = None;
        }
        for reply in &replies {
            self.meter.count(began, reply.as_ref().err());
        }
        replies
    }
}

fn exchange(client: &mut Client, lines: &[impl AsRef<str>]) -> Vec<Result<Value, Failure>> {
    client.send_all(lines);
    let replies = lines.iter().map_while(|_| client.0.recv_response().ok()).map(|reply| match reply {
        Value::ServerError(_) => Err(Failure::Refused(text(&reply))),
        reply => Ok(reply),
    });
    let mut replies: Vec<_> = replies.collect();
    replies.resize(lines.len(), Err(Failure::Closed));
    replies
}

pub struct ToMysql<'a> {
    db: Option<Database>,
    meter: Meter<'a>,
}

impl<'a> ToMysql<'a> {
    pub fn new(run: &'a Run, load: &'static str) -> Self {
        Self { db: None, meter: Meter::new(run, load, &[Part::Mysql]) }
    }

    /// Counts as one call. A failure closes the connection, which ends its transaction and its locks.
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Database) -> mysql::Result<T>) -> Option<T> {
        let began = Instant::now();
        if self.db.is_none() {
            self.db = Database::try_connect(self.meter.run.ports.mysql, Some("app")).ok();
        }
        let outcome = self.db.as_mut().ok_or(Failure::Unreachable).and_then(|db| {
            work(db).map_err(|error| match error {
                mysql::Error::MySqlError(error) => Failure::Refused(format!("{} {}", error.code, error.message)),
                _ => Failure::Closed,
            })
        });
        self.meter.count(began, outcome.as_ref().err());
        if outcome.is_err() {
            self.db = None;
        }
        outcome.ok()
    }
}
