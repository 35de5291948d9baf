//! Mixed loads under seeded faults, with the promises checked against MySQL. docs/development.md describes a run.

mod connections;
mod ending;
mod faults;
mod findings;
mod gauges;
mod ledger;
mod loads;
mod outages;
mod pauses;
mod reads;
mod rejections;
mod run;
mod stage;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::faults::Faults;
use crate::run::Run;
use crate::stage::Stage;

fn main() -> ExitCode {
    let Some((seconds, seed)) = arguments() else {
        eprintln!("usage: scripts/chaos [SECONDS] [SEED]");
        return ExitCode::from(2);
    };
    let (mut stage, mut rng) = (Stage::start(), Rng::with_seed(seed));
    println!("{}, {seconds} s, seed {seed}\n", stage.describe());
    let (run, mut faults) = (Run::new(stage.ports()), Faults::new(rng.fork()));
    let pauses = std::thread::scope(|scope| {
        let _stop = run.stop_on_drop();
        loads::start(scope, &run, &mut rng);
        let pauses = scope.spawn(|| pauses::watch(&run));
        faults.strike_until(Instant::now() + Duration::from_secs(seconds), &mut stage, &run);
        run.stop();
        pauses.join().unwrap()
    });
    ending::check(&mut stage, &run);

    println!("\n{}\n{faults}\n{pauses}\n{}", run.findings.table_of_loads(), stage.figures());
    if run.findings.has_breach() {
        println!("\n{}Redis's log is in {}.", run.findings.list_of_breaches(), stage.keep_log(seed).display());
        return ExitCode::FAILURE;
    }
    println!("\nEvery promise held.");
    ExitCode::SUCCESS
}

/// The seconds and the seed.
fn arguments() -> Option<(u64, u64)> {
    // cargo adds this flag.
    let words = std::env::args().skip(1).filter(|word| word != "--bench");
    let numbers: Vec<u64> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let new_seed = fastrand::u64(..1_000_000);
    match numbers[..] {
        [] => Some((60, new_seed)),
        [seconds] => Some((seconds, new_seed)),
        [seconds, seed] => Some((seconds, seed)),
        _ => None,
    }
}
