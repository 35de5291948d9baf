//! Finds the longest time for which Redis kept a `PING` waiting.
//!
//! On a busy machine a round trip is mostly a wait for a core. The kernel's scheduler statistics tell that apart from
//! the work of Redis's main thread.

use std::fmt::{self, Display};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use testbed::{Client, text};

use crate::outages::Part;
use crate::run::Run;

/// A pause may be measured this much too short.
const GAP: Duration = Duration::from_millis(4);
/// After an outage, Redis first works off what its clients have sent meanwhile.
const BACKLOG: Duration = Duration::from_millis(200);
const NOTABLE_WORK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pauses {
    round_trips: Vec<Duration>,
    /// For each `PING`, the CPU time that the main thread used meanwhile.
    work: Vec<Duration>,
}

pub fn watch(run: &Run) -> Pauses {
    let mut pauses = Pauses::default();
    while !run.is_over() {
        // It fails when Redis is killed.
        if pauses.watch_process(run).is_none() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    pauses
}

impl Pauses {
    fn watch_process(&mut self, run: &Run) -> Option<()> {
        let mut client = Client::try_connect(run.ports.redis, "").ok()?;
        let info = text(&client.try_run("INFO server").ok()?);
        let process = info.lines().find_map(|line| line.strip_prefix("process_id:"))?;
        let (redis, own) = (Thread::open(process)?, Thread::open("thread-self")?);
        while !run.is_over() {
            std::thread::sleep(GAP);
            let (began, waited, ran) = (Instant::now(), own.times()?.waited, redis.times()?.ran);
            client.try_run("PING").ok()?;
            let (ran, waited, round_trip) = (redis.times()?.ran - ran, own.times()?.waited - waited, began.elapsed());
            if !run.outages.any_since(began - BACKLOG, &[Part::Redis]) {
                // Redis goes on working while this thread waits for a core, so both of these are upper bounds.
                let work = ran.min(round_trip.saturating_sub(waited));
                if work > NOTABLE_WORK && self.work.iter().all(|earlier| *earlier < work) {
                    println!("{}", run.findings.timed(&format!("(Redis's longest pause so far: {work:.1?})")));
                }
                self.work.push(work);
                self.round_trips.push(round_trip);
            }
        }
        Some(())
    }
}

impl Display for Pauses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let long = self.work.iter().filter(|work| **work > NOTABLE_WORK).count();
        writeln!(f, "Redis's pauses, in CPU time: {}; {long} over {NOTABLE_WORK:?}", summary(&self.work))?;
        write!(f, "PING round trips: {}", summary(&self.round_trips))
    }
}

fn summary(times: &[Duration]) -> String {
    let mut times = times.to_vec();
    times.sort();
    match times.last() {
        Some(worst) => format!("worst {worst:.1?}, p99.9 {:.1?}, of {}", times[times.len() * 999 / 1000], times.len()),
        None => "none measured".into(),
    }
}

/// A thread's scheduler statistics. Those of a process are its main thread's.
struct Thread(File);

struct Times {
    ran: Duration,
    /// Ready to run, but without a core.
    waited: Duration,
}

impl Thread {
    fn open(name: &str) -> Option<Self> {
        File::open(format!("/proc/{name}/schedstat")).ok().map(Self)
    }

    fn times(&self) -> Option<Times> {
        let mut buffer = [0; 128];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        let mut fields = str::from_utf8(&buffer[..length]).ok()?.split(' ');
        let mut next = || fields.next()?.parse().ok().map(Duration::from_nanos);
        Some(Times { ran: next()?, waited: next()? })
    }
}
