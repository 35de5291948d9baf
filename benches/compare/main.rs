//! mycache beside the best hand-written alternative, on the same servers, in one run.
//!
//! Arguments pick groups; without any, all run. docs/performance.md describes the method.

mod feed;
mod hits;
mod hooks;
mod measure;
mod misses;
mod queries;
mod stage;
mod warming;
mod wire;
mod writes;

use stage::Stage;

type Group = fn(&mut Stage);

const GROUPS: &[(&str, Group)] = &[
    ("hits", hits::run),
    ("misses", misses::run),
    ("queries", queries::run),
    ("writes", writes::run),
    ("feed", feed::run),
    ("hooks", hooks::run),
    ("warming", warming::run),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let mut stage = Stage::start();
    measure::print_heading();
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            run(&mut stage);
        }
    }
}
