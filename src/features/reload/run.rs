//! One reading of the catalog, from the file to the last definition. Each stage works in short turns.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError, channel};

use super::Candidate;
use super::check::{CheckCatalog, Checked};
use crate::base::Tick;
use crate::base::error::{Code, Error, Result};
use crate::cache::Coverage;
use crate::config::Settings;
use crate::config::catalog::Catalog;
use crate::ports::Subject;
use crate::schema::{Definition, Name, OnChange};
use crate::services::feed::HookCheck;
use crate::services::{Context, TURN, health, tables};

/// RELOAD waits for a sweep for at most this many times `timeout-ms`.
const SWEEP_PATIENCE: u32 = 8;
const NAMES_PER_JOB: usize = 16;

pub struct Run {
    began: Tick,
    stage: Stage,
    /// `None` until the file has been read.
    candidate: Option<Arc<Candidate>>,
    /// The queries that have passed, each with when it was asked for. They need not be loaded a second time.
    passed: Vec<(Definition, Tick)>,
    /// `Tables::last_ddl` before the first of them was read.
    last_ddl: Tick,
    has_progressed: bool,
}

enum Stage {
    Reading(Receiver<Result<Candidate>>),
    /// What is loaded need not be checked, once the binlog has reported all DDL from before the call.
    AwaitingFeed,
    /// `next` is a place among the candidate's names.
    Checking {
        next: usize,
        jobs: usize,
        trusts_loaded: bool,
    },
    Checked(Result<()>),
    /// The catalog is in force. `left` is how many definitions had yet to be loaded at the last step.
    Loading {
        since: Tick,
        left: usize,
    },
}

pub enum Step {
    Waiting,
    /// The catalog must be put into force before the next step.
    Accepted(Arc<Candidate>),
    /// Another catalog has been put into force meanwhile.
    Overtaken,
    Done(Result<()>),
}

pub fn read_files(settings: &Settings, base: Arc<Catalog>) -> Result<Candidate> {
    if let Some(Err(error)) = settings.access.password_file.as_ref().map(std::fs::read_to_string) {
        return Err(Code::Err.because(format!("cannot read mycache.password-file: {error}")));
    }
    Candidate::read(settings, base)
}

impl Run {
    pub fn start(cx: &mut Context) -> Self {
        let (began, (sender, read)) = (cx.clock.event(), channel());
        let (settings, base) = (cx.settings.clone(), cx.catalog.clone());
        cx.scheduler.run_aside(move || _ = sender.send(read_files(&settings, base)));
        cx.feed.request_probe();
        let last_ddl = cx.tables.last_ddl();
        Self { began, stage: Stage::Reading(read), candidate: None, passed: Vec::new(), last_ddl, has_progressed: true }
    }

    /// Gives the candidate, which is too large for the main thread to free.
    pub fn end(self, cx: &Context) -> Option<Arc<Candidate>> {
        cx.scheduler.discard(self.passed);
        self.candidate
    }

    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progressed)
    }

    /// `is_sweeping` says that plain HGETALL may still show a newly excluded column.
    pub fn step(&mut self, cx: &mut Context, is_sweeping: bool) -> Step {
        if let Stage::Reading(read) = &self.stage {
            self.has_progressed = true;
            match read.try_recv() {
                Ok(Ok(candidate)) => (self.candidate, self.stage) = (Some(Arc::new(candidate)), Stage::AwaitingFeed),
                Ok(Err(error)) => return Step::Done(Err(error)),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return Step::Done(Err(Error::internal())),
            }
        }
        let Some(candidate) = self.candidate.clone() else { return Step::Waiting };
        match &self.stage {
            Stage::Loading { since, left } => return self.load(cx, &candidate, *since, *left, is_sweeping),
            _ if !Arc::ptr_eq(cx.catalog, &candidate.base) => return Step::Overtaken,
            Stage::AwaitingFeed => self.await_feed(cx),
            Stage::Checking { next, jobs: 0, .. } if *next == candidate.names.len() => {
                self.stage = Stage::Checked(Ok(()))
            }
            _ => {}
        }
        match &self.stage {
            Stage::Checked(Err(error)) if !error.is_outage() => Step::Done(Err(error.clone())),
            Stage::Checked(_) => {
                (self.stage, self.has_progressed) = (Stage::Loading { since: cx.now(), left: usize::MAX }, true);
                Step::Accepted(candidate)
            }
            _ => Step::Waiting,
        }
    }

    fn await_feed(&mut self, cx: &Context) {
        let is_current = cx.cache.binlog_current() >= self.began;
        let may_catch_up = cx.feed.is_following() && cx.clock.since(self.began) < cx.rules().timeout / 4;
        if !cx.feed.is_connecting(cx.now()) && (is_current || !may_catch_up) {
            self.stage = Stage::Checking { next: 0, jobs: 0, trusts_loaded: is_current };
            self.last_ddl = cx.tables.last_ddl();
            cx.redis.wake();
        }
    }

    /// Sends the next few names to be checked against MySQL. Returns whether it did.
    pub fn start_check(&mut self, cx: &mut Context, check_hooks: HookCheck) -> bool {
        let (Stage::Checking { next, jobs, trusts_loaded }, Some(candidate)) = (&mut self.stage, &self.candidate)
        else {
            return false;
        };
        let may_send = *jobs < cx.rules().most_queries_at_once() && cx.may_send(Subject::of::<CheckCatalog>(()));
        if *next == candidate.names.len() || !may_send {
            return false;
        }
        let is_sound = |name: &Name| {
            let loaded = cx.cache.id_of(name).and_then(|id| cx.cache.table(id));
            loaded.is_some_and(|own| *own.coverage() == Coverage::Binlog && !candidate.changes.outdate(own.def()))
        };
        let (began, mut names) = (cx.now(), Vec::new());
        while names.len() < NAMES_PER_JOB
            && cx.clock.since(began) < TURN
            && let Some(name) = candidate.names.get(*next)
        {
            *next += 1;
            if !(*trusts_loaded && is_sound(name)) {
                names.push(name.clone());
            }
        }
        if names.is_empty() {
            cx.redis.wake();
            return false;
        }
        *jobs += 1;
        let (feed, binlog) = (cx.rules().feed, cx.feed.is_wanted().then(|| cx.cache.binlog().clone()));
        let (candidate, asked) = (candidate.clone(), cx.clock.event());
        cx.submit(CheckCatalog { candidate, names, asked, feed, binlog, check_hooks });
        true
    }

    pub fn finish_check(&mut self, cx: &mut Context, job: CheckCatalog, outcome: Result<Checked>) {
        let is_own = self.candidate.as_ref().is_some_and(|own| Arc::ptr_eq(own, &job.candidate));
        let (Stage::Checking { jobs, .. }, true) = (&mut self.stage, is_own) else { return };
        (*jobs, self.has_progressed) = (*jobs - 1, true);
        match outcome {
            Ok(Checked { queries, folds_names }) => {
                cx.tables.set_folds_names(folds_names);
                self.passed.extend(queries.into_iter().map(|def| (def, job.asked)));
            }
            Err(error) => self.stage = Stage::Checked(Err(error)),
        }
    }

    /// Mirrors are loaded before the reply, so that they miss no change after it, and STATUS knows each query.
    fn load(&mut self, cx: &mut Context, candidate: &Candidate, since: Tick, left: usize, is_sweeping: bool) -> Step {
        let is_outdated = cx.tables.last_ddl() != self.last_ddl || !Arc::ptr_eq(cx.catalog, &candidate.catalog);
        if is_outdated && !self.passed.is_empty() {
            cx.scheduler.discard(std::mem::take(&mut self.passed));
        }
        let began = cx.now();
        while let Some((def, asked)) = self.passed.pop() {
            if cx.cache.owner_of(def.stem()).is_none() {
                let id = tables::adopt(cx, def, asked);
                health::report_coverage(cx, id);
            }
            if cx.clock.since(began) > TURN {
                cx.redis.wake();
                break;
            }
        }
        let now_left = self.passed.len() + tables::required_left(cx);
        self.has_progressed |= now_left < left;
        self.stage = Stage::Loading { since, left: now_left };
        let awaits_sweep = is_sweeping && cx.clock.since(since) < cx.rules().timeout * SWEEP_PATIENCE;
        let awaits_hooks =
            || cx.cache.tables().any(|(_, own)| own.awaits_probe() && own.on_change() == OnChange::Mirror);
        if awaits_sweep || (!cx.health.is_down() && (now_left > 0 || awaits_hooks())) {
            Step::Waiting
        } else {
            Step::Done(Ok(()))
        }
    }
}
