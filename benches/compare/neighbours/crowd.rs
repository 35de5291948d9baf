//! Clients that each repeat a call on a thread of their own, for a set time.

use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::measure::quantile;

/// Threads that all stop at the same time.
pub struct Scene<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    end: Instant,
    rng: Rng,
}

pub struct Crowd<'scope>(Vec<ScopedJoinHandle<'scope, Calls>>);

#[derive(Default)]
pub struct Calls {
    seconds: Vec<f64>,
    failed: usize,
}

impl<'scope, 'env> Scene<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, length: Duration) -> Self {
        Self { scope, end: Instant::now() + length, rng: Rng::with_seed(1) }
    }

    /// Each client begins a call about once a `period`, or as soon as its last has ended. `call` tells if it succeeded.
    pub fn start<C: Send + 'scope>(
        &mut self,
        clients: impl IntoIterator<Item = C>,
        period: Duration,
        call: impl Fn(&mut C, &mut Rng) -> bool + Copy + Send + 'scope,
    ) -> Crowd<'scope> {
        let end = self.end;
        let threads = clients.into_iter().map(|mut client| {
            let mut rng = self.rng.fork();
            self.scope.spawn(move || {
                let mut calls = Calls::default();
                while Instant::now() < end {
                    let began = Instant::now();
                    calls.failed += usize::from(!call(&mut client, &mut rng));
                    calls.seconds.push(began.elapsed().as_secs_f64());
                    std::thread::sleep(period.mul_f64(0.5 + rng.f64()).saturating_sub(began.elapsed()));
                }
                calls
            })
        });
        Crowd(threads.collect())
    }

    pub fn wait_for_end(&self) {
        std::thread::sleep(self.end.saturating_duration_since(Instant::now()));
    }
}

impl Crowd<'_> {
    pub fn finish(self) -> Calls {
        let mut all = Calls::default();
        for own in self.0.into_iter().map(|thread| thread.join().unwrap()) {
            all.seconds.extend(own.seconds);
            all.failed += own.failed;
        }
        all
    }
}

impl Calls {
    pub fn succeeded(&self) -> usize {
        self.seconds.len() - self.failed
    }

    pub fn latency(&self) -> String {
        let (median, worst) = (quantile(self.seconds.clone(), 0.5), self.seconds.iter().copied().fold(0.0, f64::max));
        format!("median {:.1} ms, worst {:.1} ms", median * 1e3, worst * 1e3)
    }

    pub fn failures(&self) -> String {
        format!("{:.1}% of {} failed", 100.0 * self.failed as f64 / self.seconds.len() as f64, self.seconds.len())
    }
}
