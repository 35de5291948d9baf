//! A cached three-table join of 20 rows, beside a plain `GET` of its JSON and beside MySQL running it.

use fastrand::Rng;
use mysql::prelude::Queryable;

use crate::measure::{Side, Unit, compare, print_figure, seconds};
use crate::stage::Stage;

const PARENTS: u64 = 10_000;
const JOIN: &str = "SELECT l.id, l.quantity, p.name, p.balance FROM orders o JOIN order_lines l ON l.order_id = o.id \
    JOIN users p ON p.id = l.seller WHERE o.id = ? ORDER BY l.id";

pub fn run(stage: &mut Stage) {
    stage.rig.db.run(&format!(
        "CREATE TABLE orders (id INT PRIMARY KEY, v INT) SELECT * FROM t WHERE id <= {PARENTS}; \
         CREATE TABLE order_lines (id INT PRIMARY KEY, order_id INT, seller INT, quantity INT, KEY (order_id)) \
         SELECT id, 1 + id % {PARENTS} AS order_id, 1 + id * 7919 % 1000000 AS seller, 1 AS quantity FROM t WHERE id <= 20 * {PARENTS}; \
         ANALYZE TABLE orders, order_lines"
    ));
    stage.empty();
    stage.use_catalog(&format!("[query.lines]\nsql = '{JOIN}'"));
    for id in 1..=PARENTS {
        let json = stage.rig.client.text(&format!("MYCACHE.QUERY lines {id} JSON"));
        stage.rig.client.try_parts(&["SET", &format!("aside:{id}"), &json]).unwrap();
    }
    let (mut wire, mut rng) = (stage.wire(), Rng::with_seed(4));
    let mut read = |side, depth: usize, calls: usize| {
        let work = || {
            for _ in 0..calls / depth {
                for id in std::iter::repeat_with(|| rng.u64(1..=PARENTS)).take(depth) {
                    match side {
                        Side::Mycache => wire.push(&["MYCACHE.QUERY", "lines", &id.to_string(), "JSON"]),
                        Side::Peer => wire.push(&["GET", &format!("aside:{id}")]),
                    }
                }
                assert_eq!(wire.exchange(depth), depth);
            }
        };
        calls as f64 / seconds(work)
    };
    let calls = Unit::PerSecond("calls");
    compare("Query hit, 20 rows as JSON", "`GET` of the JSON", calls, |side| read(side, 1, 30_000));
    compare("Query hit, pipeline 32", "`GET` of the JSON", calls, |side| read(side, 32, 200_000));
    let mut conn = stage.rig.server().connect().0;
    let (join, mut rng) = (conn.prep(JOIN).unwrap(), Rng::with_seed(5));
    let mut run_join = |calls: usize| {
        let mut run = |_| assert_eq!(conn.exec_iter(&join, (rng.u64(1..=PARENTS),)).unwrap().count(), 20);
        calls as f64 / seconds(|| (0..calls).for_each(&mut run))
    };
    // MySQL's protocol has no pipeline.
    for (path, depth) in [("Query hit against SQL", 1), ("Query hit against SQL, pipeline 32", 32)] {
        compare(path, "the join, prepared", calls, |side| match side {
            Side::Mycache => read(side, depth, 32_000),
            Side::Peer => run_join(5000),
        });
    }
    let misses = stage.rig.client.stat("misses");
    for _ in 0..2000 {
        stage
            .rig
            .db
            .run(&format!("UPDATE order_lines SET quantity = quantity + 1 WHERE id = {}", rng.u64(1..=20 * PARENTS)));
        read(Side::Mycache, 1, 100);
    }
    let share = 100.0 - (stage.rig.client.stat("misses") - misses) as f64 / 2000.0;
    print_figure("Query hit rate, one write per 100 reads", &format!("{share:.1}%"));
    stage.use_catalog("");
}
