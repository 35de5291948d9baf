//! mycache beside the best hand-written alternative, on the same servers, in one run.
//!
//! Arguments pick groups. Without any, the usual ones run, and their chart is drawn. docs/performance.md describes the method.

mod chart;
mod events;
mod feed;
mod hits;
mod hooks;
mod measure;
mod misses;
mod mixed;
mod neighbours;
mod queries;
mod scale;
mod soak;
mod stage;
mod subject;
mod warming;
mod wide;
mod wire;
mod writes;

use stage::Stage;

type Group = fn(&mut Stage);

const GROUPS: &[(&str, Group)] = &[
    ("hits", hits::run),
    ("misses", misses::run),
    ("mixed", mixed::run),
    ("queries", queries::run),
    ("events", events::run),
    ("writes", writes::run),
    ("feed", feed::run),
    ("hooks", hooks::run),
    ("warming", warming::run),
    ("neighbours", neighbours::run),
];

/// These take long, and run only when they are named.
const OTHER_GROUPS: &[(&str, Group)] = &[("wide", wide::run), ("scale", scale::run), ("soak", soak::run)];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let named = |name: &String| GROUPS.iter().chain(OTHER_GROUPS).find(|group| group.0 == name).expect("no such group");
    let groups: Vec<_> = if wanted.is_empty() { GROUPS.iter().collect() } else { wanted.iter().map(named).collect() };
    let mut stage = Stage::start();
    measure::print_heading();
    groups.iter().for_each(|(_, run)| run(&mut stage));
    if wanted.is_empty() {
        std::fs::write(testbed::workspace().join("docs/performance.svg"), chart::svg(&measure::RATIOS.lock())).unwrap();
    }
}
