//! RELOAD: checks a catalog, and puts it into force.

mod candidate;
mod check;
mod run;

use std::sync::Arc;

pub use self::candidate::Candidate;
use self::run::{Run, Step};
use crate::base::Tick;
use crate::cache::Reason;
use crate::ports::{CallId, Finished, Reply};
use crate::services::feed::HookCheck;
use crate::services::{Call, Context, Event, Feature, NoReply, Outcome, Urgency};

pub struct Reload {
    check_hooks: HookCheck,
    /// The run that is under way, with the calls that came before it read the file.
    running: Option<(Run, Vec<CallId>)>,
    /// The calls for the next run.
    waiting: Vec<CallId>,
    /// A catalog that has passed, until the runtime takes it.
    accepted: Option<Arc<Candidate>>,
    /// When the catalog last excluded another column, until a sweep has deleted the entries that show it.
    excluded: Option<Tick>,
    /// Catalogs that jobs may still refer to. Each is kept until a worker can be the one to free it.
    retired: Vec<Arc<dyn Send + Sync>>,
}

impl Reload {
    pub fn new(check_hooks: HookCheck) -> Self {
        Self { check_hooks, running: None, waiting: Vec::new(), accepted: None, excluded: None, retired: Vec::new() }
    }

    /// Reads the catalog again. It is checked against MySQL first, if MySQL answers.
    pub fn run(&mut self, cx: &mut Context, call: &Call) -> Outcome {
        if cx.tables.blueprint().is_err() {
            self.accepted = Some(Arc::new(run::read_files(cx.settings, cx.catalog.clone())?));
            return Ok(Reply::Ok);
        }
        if call.may_block {
            self.waiting.push(call.id);
            cx.redis.wake();
        }
        Err(NoReply::ParkedPatiently)
    }

    pub fn take_accepted(&mut self) -> Option<Arc<Candidate>> {
        self.accepted.take()
    }

    /// Has the entries swept if the candidate excludes a column that the catalog in force does not.
    pub fn sweep_excluded(&mut self, cx: &mut Context, candidate: &Candidate) {
        if candidate.excludes_more {
            self.excluded = Some(cx.clock.event());
            cx.cache.request_sweep();
        }
    }

    /// Drops the tables and queries that the candidate defines differently.
    pub fn apply(&mut self, cx: &mut Context, candidate: &Candidate) {
        let Some(old) = candidate.blueprint.clone().and_then(|new| cx.tables.replace_blueprint(new)) else { return };
        let outdated = cx.cache.tables().filter(|(_, table)| candidate.changes.outdate(table.def()));
        cx.cache.forget_many(outdated.map(|(id, _)| id).collect(), Reason::Settings);
        let changes = candidate.changes.clone();
        cx.tables.overtake_loads(move |origin| changes.concern(origin));
        self.retired.push(old.clone());
        cx.emit(Event::CatalogChanged(old));
        cx.emit(Event::SweepAwaited);
    }

    fn end_run(&mut self, cx: &Context) -> Vec<CallId> {
        let Some((run, calls)) = self.running.take() else { return Vec::new() };
        if let Some(candidate) = run.end(cx) {
            self.retired.push(candidate);
        }
        calls
    }
}

impl Feature for Reload {
    fn hear(&mut self, cx: &mut Context, event: &Event) {
        match event {
            Event::Swept(started) => _ = self.excluded.take_if(|excluded| *excluded <= *started),
            // The calls run again under the next source.
            Event::Stopping => {
                self.end_run(cx);
                self.waiting.clear();
            }
            _ => {}
        }
    }

    fn catch_up(&mut self, cx: &mut Context) {
        if self.running.is_none() && !self.waiting.is_empty() {
            self.running = Some((Run::start(cx), std::mem::take(&mut self.waiting)));
        }
        let Some((run, calls)) = &mut self.running else { return };
        // Once the calls have run out of time, nothing more is applied.
        calls.retain(|&call| cx.calls.get_mut(call).is_some());
        let is_sweeping = self.excluded.is_some() && !cx.redis.is_replica();
        let step = if calls.is_empty() { Step::Done(Ok(())) } else { run.step(cx, is_sweeping) };
        // A call may take any time while it makes progress, and so may those that wait behind it.
        if run.take_progress() {
            for &call in calls.iter().chain(&self.waiting) {
                cx.calls.extend_patience(call, cx.clock.now(), cx.settings.rules.timeout);
            }
        }
        match step {
            Step::Waiting => return,
            Step::Accepted(candidate) => self.accepted = Some(candidate),
            Step::Overtaken => {
                let calls = self.end_run(cx);
                self.waiting.extend(calls);
            }
            Step::Done(outcome) => {
                for call in self.end_run(cx) {
                    cx.calls.finish(call, outcome.clone().map_or_else(Reply::Error, |()| Reply::Ok));
                }
            }
        }
        cx.redis.wake();
    }

    fn start_job(&mut self, cx: &mut Context, urgency: Urgency) -> bool {
        urgency == Urgency::Background
            && self.running.as_mut().is_some_and(|(run, _)| run.start_check(cx, self.check_hooks))
    }

    fn finish_job(&mut self, cx: &mut Context, finished: &mut Finished) {
        if let Some((job, outcome)) = finished.take()
            && let Some((run, _)) = &mut self.running
        {
            run.finish_check(cx, job, outcome);
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        for unused in self.retired.extract_if(.., |own| Arc::strong_count(own) == 1) {
            cx.scheduler.discard(unused);
        }
    }
}
