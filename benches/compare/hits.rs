//! Reads of cached rows, beside `HGETALL` of the same hashes.

use fastrand::Rng;

use crate::measure::{Side, Unit, compare, seconds};
use crate::stage::{COLUMNS, ROWS, Stage, mget};
use crate::wire::Wire;

const HOT_ROWS: u64 = 10_000;

fn push_read(wire: &mut Wire, side: Side, id: u64) {
    match side {
        Side::Mycache => wire.push(&["MYCACHE.GET", "users", &id.to_string()]),
        Side::Peer => wire.push(&["HGETALL", &format!("mycache:users:{{{id}}}")]),
    }
}

pub fn run(stage: &mut Stage) {
    stage.cache(ROWS);
    let (mut wire, mut rng, misses) = (stage.wire(), Rng::with_seed(1), stage.rig.client.stat("misses"));
    let mut read = |side, rows: u64, depth: usize, rounds: usize| {
        for _ in 0..rounds {
            (0..depth).for_each(|_| push_read(&mut wire, side, rng.u64(1..=rows)));
            assert!(wire.exchange(depth) >= depth * 2 * COLUMNS);
        }
    };
    read(Side::Mycache, HOT_ROWS, 32, 5000);
    compare("Hit, no pipeline", "`HGETALL`", Unit::PerSecond("calls"), |side| {
        30_000.0 / seconds(|| read(side, HOT_ROWS, 1, 30_000))
    });
    for (path, rows) in [("10,000 hot rows", HOT_ROWS), ("1,000,000 rows", ROWS)] {
        compare(&format!("Hit, pipeline 32, {path}, server CPU per call"), "`HGETALL`", Unit::Microseconds, |side| {
            let before = stage.redis_cpu();
            read(side, rows, 32, 12_500);
            (stage.redis_cpu() - before) * 1e6 / 400_000.0
        });
    }
    let (mut wire, mut rng) = (stage.wire(), Rng::with_seed(2));
    compare("MGET of 100 hot rows", "100 pipelined `HGETALL`", Unit::PerSecond("rows"), |side| {
        let work = || match side {
            Side::Peer => read(side, HOT_ROWS, 100, 3000),
            Side::Mycache => (0..3000).for_each(|_| {
                wire.push(&mget((0..100).map(|_| rng.u64(1..=HOT_ROWS))));
                assert_eq!(wire.exchange(1), 100 * 2 * COLUMNS);
            }),
        };
        300_000.0 / seconds(work)
    });
    assert_eq!(stage.rig.client.stat("misses"), misses);
}
