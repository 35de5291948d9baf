//! Runs both sides in turn and prints their medians as a row of a Markdown table.

use std::sync::Barrier;
use std::time::Instant;

use parking_lot::Mutex;

const TRIALS: usize = 5;

/// Every ratio that has been printed.
pub static RATIOS: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Mycache,
    Peer,
}

#[derive(Clone, Copy)]
pub enum Unit {
    /// More is better.
    PerSecond(&'static str),
    /// Of these, less is better.
    Microseconds,
    Bytes,
    PerThousand,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond(what) => format!("{value:.0} {what}/s"),
            Self::Bytes => format!("{value:.0} B"),
            Self::PerThousand => format!("{value:.1} per 1,000 calls"),
            Self::Microseconds => format!("{value:.precision$} µs", precision = if value < 10.0 { 2 } else { 0 }),
        }
    }
}

pub fn print_heading() {
    println!("| Path | Peer | mycache | Peer's figure | Ratio |\n|---|---|---|---|---|");
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

pub fn compare(path: &str, peer: &str, unit: Unit, mut trial: impl FnMut(Side) -> f64) {
    compare_several([(path, unit)], peer, |side| [trial(side)]);
}

/// For a trial that gives several figures.
pub fn compare_several<const N: usize>(
    figures: [(&str, Unit); N],
    peer: &str,
    mut trial: impl FnMut(Side) -> [f64; N],
) {
    let trials: Vec<_> = (0..TRIALS).map(|_| [trial(Side::Mycache), trial(Side::Peer)]).collect();
    for (index, (path, unit)) in figures.into_iter().enumerate() {
        let [ours, theirs] = [0, 1].map(|side| quantile(trials.iter().map(|own| own[side][index]).collect(), 0.5));
        print_row(path, peer, unit, ours, theirs);
    }
}

pub fn print_row(path: &str, peer: &str, unit: Unit, ours: f64, theirs: f64) {
    let ratio = if matches!(unit, Unit::PerSecond(_)) { ours / theirs } else { theirs / ours };
    RATIOS.lock().push((path.into(), ratio));
    println!("| {path} | {peer} | {} | {} | {ratio:.2}x |", unit.show(ours), unit.show(theirs));
}

/// For a figure that has no peer.
pub fn print_figure(path: &str, figure: &str) {
    println!("| {path} | | {figure} | | |");
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// The seconds that it takes to run `work` on all clients at once, each on its own thread.
pub fn in_parallel<C: Send>(clients: &mut [C], work: impl Fn(usize, &mut C) + Sync) -> f64 {
    let (ready, work) = (&Barrier::new(clients.len() + 1), &work);
    let began = std::thread::scope(|scope| {
        for (index, client) in clients.iter_mut().enumerate() {
            scope.spawn(move || {
                ready.wait();
                work(index, client);
            });
        }
        let began = Instant::now();
        ready.wait();
        began
    });
    began.elapsed().as_secs_f64()
}
