//! Cold reads, beside cache-aside: `HGETALL`, a prepared `SELECT`, then `HSET` and `EXPIRE` in one pipeline.

use mysql::prelude::Queryable;
use mysql::{Conn, Statement, Value};

use crate::measure::{Side, Unit, compare, in_parallel};
use crate::stage::{COLUMNS, ROWS, Stage, mget};
use crate::wire::Wire;

struct Application {
    wire: Wire,
    conn: Conn,
    select: Statement,
}

impl Application {
    fn read_through(&mut self, ids: &[u64]) {
        match ids {
            [id] => self.wire.push(&["MYCACHE.GET", "users", &id.to_string()]),
            _ => self.wire.push(&mget(ids.iter().copied())),
        }
        assert_eq!(self.wire.exchange(1), ids.len() * 2 * COLUMNS);
    }

    fn cache_aside(&mut self, ids: &[u64]) {
        ids.iter().for_each(|id| self.wire.push(&["HGETALL", &format!("aside:{id}")]));
        assert_eq!(self.wire.exchange(ids.len()), 0);
        for row in self.conn.exec_iter(&self.select, ids.to_vec()).unwrap().map(Result::unwrap) {
            push_store(&mut self.wire, row);
        }
        self.wire.exchange(2 * ids.len());
    }
}

pub fn push_store(wire: &mut Wire, row: mysql::Row) {
    let columns = row.columns();
    let values: Vec<Vec<u8>> = row.unwrap().into_iter().map(text).collect();
    let key = [b"aside:", &values[0][..]].concat();
    let fields = columns.iter().zip(&values).flat_map(|(column, value)| [column.name_ref(), value]);
    wire.push(&[b"HSET", &key[..]].into_iter().chain(fields).collect::<Vec<_>>());
    wire.push(&[b"EXPIRE", &key[..], b"3600"]);
}

fn text(value: Value) -> Vec<u8> {
    match value {
        Value::Bytes(bytes) => bytes,
        other => other.as_sql(true).trim_matches('\'').into(),
    }
}

pub fn run(stage: &mut Stage) {
    for (path, clients, ids_per_call, calls) in [
        ("Cold miss, 1 client", 1, 1, 8000),
        ("Cold miss, 64 clients", 64, 1, 1500),
        ("Cold MGET of 100, 8 clients", 8, 100, 150),
    ] {
        let connect = |_| {
            let mut conn = stage.rig.server().connect().0;
            let select =
                conn.prep(format!("SELECT * FROM users WHERE id IN ({})", vec!["?"; ids_per_call].join(","))).unwrap();
            Application { wire: stage.wire(), conn, select }
        };
        let mut applications: Vec<Application> = (0..clients).map(connect).collect();
        let mut ids: Vec<u64> = (1..=ROWS).collect();
        fastrand::Rng::with_seed(3).shuffle(&mut ids);
        let rows = clients * calls * ids_per_call;
        compare(path, "cache-aside", Unit::PerSecond("rows"), |side| {
            stage.empty();
            let seconds = in_parallel(&mut applications, |client, application| {
                for ids in ids.chunks(ids_per_call).skip(client * calls).take(calls) {
                    if side == Side::Mycache { application.read_through(ids) } else { application.cache_aside(ids) }
                }
            });
            assert_eq!(stage.rig.client.entries(), rows as i64);
            rows as f64 / seconds
        });
    }
}
