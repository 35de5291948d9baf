//! A table to read, and the two ways of reading it.

use mysql::prelude::Queryable;
use mysql::{Conn, Statement, Value};

use crate::stage::{COLUMNS, ROWS};
use crate::wire::Wire;

#[derive(Clone, Copy)]
pub struct Subject {
    pub table: &'static str,
    pub rows: u64,
    pub columns: usize,
    pub key: &'static [&'static str],
    /// The id of the row with this number, which counts from 1.
    pub id: fn(u64) -> Vec<String>,
}

pub const USERS: Subject =
    Subject { table: "users", rows: ROWS, columns: COLUMNS, key: &["id"], id: |row| vec![row.to_string()] };

impl Subject {
    /// A command's name, the table, the ids of `rows`, and `options`.
    pub fn call(&self, name: &str, rows: &[u64], options: &[&str]) -> Vec<String> {
        let ids = rows.iter().flat_map(|&row| (self.id)(row));
        [name, self.table]
            .map(String::from)
            .into_iter()
            .chain(ids)
            .chain(options.iter().map(|&own| own.into()))
            .collect()
    }

    /// Under the prefix `mycache` this is the module's own key.
    pub fn redis_key(&self, prefix: &str, row: u64) -> String {
        let id = (self.id)(row);
        id[1..].iter().fold(format!("{prefix}:{}:{{{}}}", self.table, id[0]), |key, part| key + ":" + part)
    }
}

/// One client, with its own connections to both servers.
pub struct Application {
    pub wire: Wire,
    pub conn: Conn,
    pub select: Statement,
    subject: Subject,
}

impl Application {
    /// Several rows at a time need a key of one column.
    pub fn new(wire: Wire, mut conn: Conn, subject: Subject, rows_per_call: usize) -> Self {
        let conditions =
            subject.key.iter().map(|column| format!("{column} IN ({})", vec!["?"; rows_per_call].join(",")));
        let sql = format!("SELECT * FROM {} WHERE {}", subject.table, conditions.collect::<Vec<_>>().join(" AND "));
        Self { wire, select: conn.prep(sql).unwrap(), conn, subject }
    }

    pub fn read_through(&mut self, rows: &[u64]) {
        self.wire.push(&self.subject.call(if rows.len() == 1 { "MYCACHE.GET" } else { "MYCACHE.MGET" }, rows, &[]));
        assert_eq!(self.wire.exchange(1), rows.len() * 2 * self.subject.columns);
    }

    /// `HGETALL`, a prepared `SELECT`, then `HSET` and `EXPIRE` in one pipeline. Either all rows are cached or none.
    pub fn cache_aside(&mut self, rows: &[u64]) {
        rows.iter().for_each(|&row| self.wire.push(&["HGETALL", &self.subject.redis_key("aside", row)]));
        if self.wire.exchange(rows.len()) > 0 {
            return;
        }
        let typed = |part: String| part.parse::<i64>().map_or_else(|_| Value::from(part), Value::from);
        let ids: Vec<Value> = rows.iter().flat_map(|&row| (self.subject.id)(row)).map(typed).collect();
        for row in self.conn.exec_iter(&self.select, ids).unwrap().map(Result::unwrap) {
            push_store(&mut self.wire, &self.subject, row);
        }
        self.wire.exchange(2 * rows.len());
    }
}

/// The key's columns come first in the row.
pub fn push_store(wire: &mut Wire, subject: &Subject, row: mysql::Row) {
    let columns = row.columns();
    let values: Vec<Vec<u8>> = row.unwrap().into_iter().map(text).collect();
    let mut key = [b"aside:", subject.table.as_bytes(), b":{", &values[0], b"}"].concat();
    values[1..subject.key.len()].iter().for_each(|part| key.extend([b":", &part[..]].concat()));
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
