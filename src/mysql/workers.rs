//! Background threads, started as jobs need them. The caller limits how many jobs run at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The syntax tree of a query can be thousands of operators deep. Only the pages that are used take memory.
const STACK_BYTES: usize = 32 << 20;
const IDLE_LIFETIME: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Workers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    posted: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    idle: usize,
}

impl Workers {
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(Box::new(job));
        let has_idle_thread = state.jobs.len() <= state.idle;
        drop(state);
        if has_idle_thread {
            self.0.posted.notify_one();
        } else {
            let shared = self.0.clone();
            if let Err(error) = std::thread::Builder::new()
                .name("mycache-worker".into())
                .stack_size(STACK_BYTES)
                .spawn(move || shared.work())
            {
                log::warn!("cannot start a worker thread, so the job waits for a running one: {error}");
            }
        }
    }
}

impl Shared {
    fn work(&self) {
        while let Some(job) = self.next_job() {
            crate::base::contain(job);
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.state.lock();
        state.idle += 1;
        self.posted.wait_while_for(&mut state, |state| state.jobs.is_empty(), IDLE_LIFETIME);
        state.idle -= 1;
        state.jobs.pop_front()
    }
}
