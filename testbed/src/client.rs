//! A Redis connection. Commands are written as a line of words, or as a list where they hold spaces or raw bytes.

use std::collections::HashMap;
use std::time::Duration;

use redis::{Cmd, Connection, Value};

use crate::Row;

pub struct Client(pub Connection);

/// A reply as text: nil is empty, and the items of a list or map are joined by spaces.
pub fn text(value: &Value) -> String {
    match value {
        Value::Nil => String::new(),
        Value::Okay => "OK".into(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.clone(),
        Value::ServerError(error) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
        Value::Array(items) | Value::Set(items) => items.iter().map(text).collect::<Vec<_>>().join(" "),
        Value::Map(pairs) => {
            pairs.iter().flat_map(|(name, value)| [text(name), text(value)]).collect::<Vec<_>>().join(" ")
        }
        other => format!("{other:?}"),
    }
}

impl Client {
    pub fn try_connect(port: u16, query: &str) -> redis::RedisResult<Self> {
        let connection = redis::Client::open(format!("redis://127.0.0.1:{port}/{query}"))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(connection))
    }

    /// Sends a command without waiting for its reply.
    pub fn send_parts(&mut self, parts: &[impl AsRef<[u8]>]) {
        let mut command = Cmd::new();
        parts.iter().for_each(|part| _ = command.arg(part.as_ref()));
        // A failure shows when the reply is read.
        let _ = self.0.send_packed_command(&command.get_packed_command());
    }

    pub fn send(&mut self, line: &str) {
        self.send_parts(&line.split_whitespace().collect::<Vec<_>>());
    }

    /// Sends the commands in one write.
    pub fn send_all(&mut self, lines: &[impl AsRef<str>]) {
        let mut pipeline = redis::pipe();
        for line in lines {
            pipeline.add_command(Cmd::new()).arg(line.as_ref().split_whitespace().collect::<Vec<_>>());
        }
        let _ = self.0.send_packed_command(&pipeline.get_packed_pipeline());
    }

    pub fn receive(&mut self) -> Result<Value, String> {
        match self.0.recv_response() {
            Ok(error @ Value::ServerError(_)) => Err(text(&error)),
            outcome => outcome.map_err(|error| error.to_string()),
        }
    }

    pub fn try_parts(&mut self, parts: &[impl AsRef<[u8]>]) -> Result<Value, String> {
        self.send_parts(parts);
        self.receive()
    }

    pub fn try_run(&mut self, line: &str) -> Result<Value, String> {
        self.send(line);
        self.receive()
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        match self.try_run(line) {
            Ok(value) => value,
            Err(error) => panic!("{line:.200}: {error}"),
        }
    }

    #[track_caller]
    pub fn text(&mut self, line: &str) -> String {
        text(&self.run(line))
    }

    #[track_caller]
    pub fn number(&mut self, line: &str) -> i64 {
        self.text(line).parse().unwrap()
    }

    /// Asserts that the command fails with `code`, and gives the whole error.
    #[track_caller]
    pub fn refused(&mut self, code: &str, line: &str) -> String {
        match self.try_run(line) {
            Err(error) if error.split(' ').next() == Some(code) => error,
            other => panic!("{line:.200}: expected {code}, got {other:?}"),
        }
    }

    pub fn to_row(value: Value) -> Option<Row> {
        let bytes = |value| if let Value::BulkString(bytes) = value { Some(bytes) } else { None };
        (value != Value::Nil)
            .then(|| value.into_map_iter().unwrap().map(|(name, value)| (text(&name), bytes(value))).collect())
    }

    /// `MYCACHE.GET` with these arguments.
    #[track_caller]
    pub fn row(&mut self, arguments: &str) -> Option<Row> {
        Self::to_row(self.run(&format!("MYCACHE.GET {arguments}")))
    }

    /// `MYCACHE.QUERY` with these arguments.
    #[track_caller]
    pub fn rows(&mut self, arguments: &str) -> Vec<Row> {
        let rows = self.run(&format!("MYCACHE.QUERY {arguments}")).into_sequence().unwrap();
        rows.into_iter().filter_map(Self::to_row).collect()
    }

    /// The number in the row's column `v`. `None` if there is no row, or it is NULL.
    #[track_caller]
    pub fn v(&mut self, arguments: &str) -> Option<i64> {
        let (_, value) = self.row(arguments)?.into_iter().find(|(name, _)| name == "v").unwrap();
        Some(String::from_utf8(value?).unwrap().parse().unwrap())
    }

    /// `MYCACHE.STATUS`, overall if `table` is empty.
    #[track_caller]
    pub fn status(&mut self, table: &str) -> HashMap<String, String> {
        let pairs = self.run(&format!("MYCACHE.STATUS {table}")).into_map_iter().unwrap();
        pairs.map(|(name, value)| (text(&name), text(&value))).collect()
    }

    pub fn stat(&mut self, name: &str) -> u64 {
        self.status("")[name].parse().unwrap()
    }

    /// A field of `INFO`.
    pub fn info(&mut self, section: &str, name: &str) -> String {
        let info = self.text(&format!("INFO {section}"));
        info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().to_owned()
    }

    /// The number of keys, apart from the module's state.
    pub fn entries(&mut self) -> i64 {
        let (all, state): (i64, i64) =
            redis::pipe().atomic().cmd("DBSIZE").exists("mycache:@state").query(&mut self.0).unwrap();
        all - state
    }

    /// Stores small keys as an application's. They expire after a day, so every eviction policy can take them.
    pub fn store_application_keys(&mut self, count: usize) {
        let mut pipeline = redis::pipe();
        for number in 0..count {
            pipeline.set_ex(format!("application:{number}"), "x".repeat(100), 86_400);
        }
        pipeline.exec(&mut self.0).unwrap();
    }

    /// How many of those are left.
    pub fn application_keys(&mut self, count: usize) -> usize {
        let keys: Vec<String> = (0..count).map(|number| format!("application:{number}")).collect();
        redis::cmd("EXISTS").arg(keys).query(&mut self.0).unwrap()
    }

    pub fn exists(&mut self, key: &str) -> bool {
        self.number(&format!("EXISTS {key}")) == 1
    }

    /// Asserts that the read is answered from the cache, and gives column `v`.
    #[track_caller]
    pub fn hit(&mut self, arguments: &str) -> Option<i64> {
        let misses = self.stat("misses");
        let v = self.v(arguments);
        assert_eq!(self.stat("misses"), misses, "{arguments} was not cached");
        v
    }
}
