//! Runs the real runtime against models of MySQL and Redis, in an order that a seed decides.
//!
//! `world` takes the steps. `database` models MySQL, which a node reaches through `connection`, `jobs` and `follower`.
//! `keyspace` models a Redis server, and `process` is one with its node. `promises` judges every reply, and every stored
//! entry after every step. Nothing reads the system's clock, so a seed replays exactly.

mod client;
mod connection;
mod database;
mod family;
mod follower;
mod jobs;
mod keyspace;
mod process;
mod promises;
mod steps;
mod tables;
mod world;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use self::world::{Totals, World};

const STEPS: usize = 3000;
const FIXED_SEEDS: u64 = 400;

fn catalog() -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(tables::CATALOG.as_bytes()).unwrap();
    file
}

fn simulate(seed: u64, catalog: &NamedTempFile, is_traced: bool) -> Totals {
    let run = || World::new(seed, catalog.path(), is_traced).run(STEPS);
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|_| panic!("seed {seed} failed; replay it: scripts/simulate --seed {seed}"))
}

#[test]
fn fixed_seeds_keep_the_promises_and_still_hit() {
    let (catalog, mut totals) = (catalog(), Totals::default());
    for seed in 0..FIXED_SEEDS {
        totals.add(&simulate(seed, &catalog, false));
    }
    println!("{totals:?}");
    // A cache that forgets everything would keep the promises too.
    assert!(totals.hits > totals.reads / 4, "{totals:?}");
    assert!(totals.replica_hits > 0 && totals.inherited_hits > 0 && totals.queued_writes > 0, "{totals:?}");
    assert!(totals.batched_results > 0, "{totals:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let catalog = catalog();
    for seed in 0..10 {
        assert_eq!(simulate(seed, &catalog, false), simulate(seed, &catalog, false));
    }
}

/// For `scripts/simulate`.
#[test]
#[ignore]
fn chosen_seeds() {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (catalog, mut totals, began) = (catalog(), Totals::default(), Instant::now());
    if let Some(seed) = number("MYCACHE_SEED") {
        return println!("{:?}", simulate(seed, &catalog, true));
    }
    let (mut seeds, span) = (fastrand::Rng::new(), Duration::from_secs(number("MYCACHE_SECONDS").unwrap_or(60)));
    while began.elapsed() < span {
        totals.add(&simulate(seeds.u64(..), &catalog, false));
    }
    println!("{totals:?}");
}
