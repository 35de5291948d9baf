//! Reads of cached rows, beside `HGETALL` of the same hashes, and the memory that they take.

use fastrand::Rng;

use crate::measure::{Side, Unit, compare, print_row, seconds};
use crate::stage::{COLUMNS, ROWS, Stage};
use crate::subject::{Subject, USERS, push_store};
use crate::wire::Wire;

pub const HOT_ROWS: u64 = 10_000;

pub fn plain_read(subject: Subject) -> impl Fn(Side, u64) -> Vec<String> {
    move |side, row| match side {
        Side::Mycache => subject.call("MYCACHE.GET", &[row], &[]),
        Side::Peer => vec!["HGETALL".into(), subject.redis_key("mycache", row)],
    }
}

/// Compares Redis's CPU time for calls on rows up to `rows`, 32 to a pipeline. None may miss.
pub fn cpu(
    stage: &mut Stage,
    (path, peer): (&str, &str),
    mut wire: Wire,
    (rows, calls): (u64, usize),
    call: impl Fn(Side, u64) -> Vec<String>,
) {
    let (mut rng, misses) = (Rng::with_seed(1), stage.rig.client.stat("misses"));
    compare(path, peer, Unit::Microseconds, |side| {
        let mut read = |calls: usize| {
            for _ in 0..calls / 32 {
                (0..32).for_each(|_| wire.push(&call(side, rng.u64(1..=rows))));
                wire.exchange(32);
            }
        };
        read(calls / 4);
        let before = stage.redis_cpu();
        read(calls);
        (stage.redis_cpu() - before) * 1e6 / calls as f64
    });
    assert_eq!(stage.rig.client.stat("misses"), misses);
}

pub fn run(stage: &mut Stage) {
    let plain = memory_of_plain_hashes(stage);
    let empty = stage.cache(USERS, 0);
    stage.cache(USERS, ROWS);
    let (mut wire, mut rng, call) = (stage.wire(), Rng::with_seed(1), plain_read(USERS));
    let mut read = |side, depth: usize, rounds: usize| {
        for _ in 0..rounds {
            (0..depth).for_each(|_| wire.push(&call(side, rng.u64(1..=HOT_ROWS))));
            assert!(wire.exchange(depth) >= depth * 2 * COLUMNS);
        }
    };
    read(Side::Mycache, 32, 5000);
    compare("Hit, no pipeline", "`HGETALL`", Unit::PerSecond("calls"), |side| {
        20_000.0 / seconds(|| read(side, 1, 20_000))
    });
    for (path, rows) in [("10,000 hot rows", HOT_ROWS), ("1,000,000 rows", ROWS)] {
        let path = format!("Hit, pipeline 32, {path}, server CPU");
        cpu(stage, (&path, "`HGETALL`"), stage.wire(), (rows, 320_000), plain_read(USERS));
    }
    let (mut wire, mut rng) = (stage.wire(), Rng::with_seed(2));
    compare("MGET of 100 hot rows", "100 pipelined `HGETALL`", Unit::PerSecond("rows"), |side| {
        let work = || match side {
            Side::Peer => read(side, 100, 3000),
            Side::Mycache => (0..3000).for_each(|_| {
                let rows: Vec<u64> = (0..100).map(|_| rng.u64(1..=HOT_ROWS)).collect();
                wire.push(&USERS.call("MYCACHE.MGET", &rows, &[]));
                assert_eq!(wire.exchange(1), 100 * 2 * COLUMNS);
            }),
        };
        300_000.0 / seconds(work)
    });
    let own = (stage.used_memory() - empty) / ROWS as f64;
    print_row("Memory per row, 1,000,000 cached and 10,000 hot", "the plain hash with a TTL", Unit::Bytes, own, plain);
}

fn memory_of_plain_hashes(stage: &mut Stage) -> f64 {
    use mysql::prelude::Queryable;

    let (empty, mut wire) = (stage.cache(USERS, 0), stage.wire());
    for (row, count) in stage.rig.db.0.query_iter("SELECT * FROM users").unwrap().zip(1..) {
        push_store(&mut wire, &USERS, row.unwrap());
        if count % 1000 == 0 {
            wire.exchange(2000);
        }
    }
    (stage.used_memory() - empty) / ROWS as f64
}
