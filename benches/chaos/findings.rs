//! The breaches that a run has found, and how each load's calls fared.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const EXAMPLES: usize = 5;

pub struct Findings {
    began: Instant,
    /// For each promise, the number of breaches and the first few of them.
    breaches: Mutex<BTreeMap<&'static str, (u64, Vec<String>)>>,
    loads: Mutex<BTreeMap<&'static str, Calls>>,
}

#[derive(Default)]
struct Calls {
    succeeded: u64,
    /// Outside outages.
    slowest: Duration,
    /// By error code.
    failed: BTreeMap<String, u64>,
    failed_in_outages: BTreeMap<String, u64>,
}

pub struct Call<'a> {
    pub load: &'static str,
    pub took: Duration,
    pub error_code: Option<&'a str>,
    pub is_in_outage: bool,
}

impl Findings {
    pub fn new() -> Self {
        Self { began: Instant::now(), breaches: Mutex::default(), loads: Mutex::default() }
    }

    /// `text` after the seconds since the run began.
    pub fn timed(&self, text: &str) -> String {
        format!("{:6.1} s  {text}", self.began.elapsed().as_secs_f64())
    }

    pub fn breach(&self, promise: &'static str, details: &str) {
        let mut breaches = self.breaches.lock();
        let (count, examples) = breaches.entry(promise).or_default();
        *count += 1;
        if examples.len() < EXAMPLES {
            examples.push(self.timed(details));
        }
    }

    pub fn count(&self, call: Call) {
        let mut loads = self.loads.lock();
        let calls = loads.entry(call.load).or_default();
        let failed = if call.is_in_outage { &mut calls.failed_in_outages } else { &mut calls.failed };
        match call.error_code {
            Some(code) => *failed.entry(code.into()).or_default() += 1,
            None => calls.succeeded += 1,
        }
        if !call.is_in_outage {
            calls.slowest = calls.slowest.max(call.took);
        }
    }

    pub fn loads_without_success(&self) -> Vec<&'static str> {
        self.loads.lock().iter().filter(|(_, calls)| calls.succeeded == 0).map(|(load, _)| *load).collect()
    }

    pub fn has_breach(&self) -> bool {
        !self.breaches.lock().is_empty()
    }

    pub fn list_of_breaches(&self) -> String {
        let mut list = String::new();
        for (promise, (count, examples)) in self.breaches.lock().iter() {
            writeln!(list, "BREACH of \"{promise}\", {count} in all:\n{}", examples.join("\n")).unwrap();
        }
        list
    }

    pub fn table_of_loads(&self) -> String {
        let mut table =
            String::from("| Load | Succeeded | Slowest | Failed | Failed in an outage |\n|---|---|---|---|---|\n");
        for (load, calls) in self.loads.lock().iter() {
            let [failed, in_outages] = [&calls.failed, &calls.failed_in_outages].map(|by_code| {
                by_code.iter().map(|(code, count)| format!("{code}: {count}")).collect::<Vec<_>>().join(", ")
            });
            let (succeeded, slowest) = (calls.succeeded, calls.slowest.as_millis());
            writeln!(table, "| {load} | {succeeded} | {slowest} ms | {failed} | {in_outages} |").unwrap();
        }
        table
    }
}
