//! The event decoder against a real server's output.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use fastrand::Rng;
use mysql::{BinlogDumpFlags, BinlogRequest};
use testbed::{Database, Mysqld, Rig, is_mariadb};

use super::cursor::{Place, Position};
use super::event::Event;
use super::interpreter::{Context, Interpreter};
use super::side_connection::SideConnection;
use super::{Visibility, server};
use crate::binlog::{Change, Extent, Outbox, Watchlist};
use crate::cache::Reason;
use crate::config::Settings;
use crate::mysql::{Connector, definitions};
use crate::schema::{Definition, Key, Scope, TableDef, TableId, TableName};

/// A column type that can be part of a key, and a generator of its literals.
type Generator = (String, Box<dyn Fn(&mut Rng) -> String>);

fn digits(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| rng.digit(10)).collect()
}

fn random_type(rng: &mut Rng) -> Generator {
    let (scale, whole) = (rng.usize(..=6), rng.usize(1..30));
    let sign = |rng: &mut Rng| if rng.bool() { "-" } else { "" };
    let clock = move |rng: &mut Rng, hours: u32| {
        format!("{}:{}:{}.{}0", rng.u32(..hours), rng.u8(..60), rng.u8(..60), digits(rng, scale))
    };
    let date = |rng: &mut Rng| format!("{}-{}-{}", rng.u32(1971..2038), rng.u8(1..=12), rng.u8(1..=28));
    let bytes = |rng: &mut Rng| {
        format!(
            "x'{}'",
            (0..rng.usize(..8)).map(|_| ["00", "20", "7b", "ff", "61"][rng.usize(..5)]).collect::<String>()
        )
    };
    let text = |rng: &mut Rng| {
        format!(
            "'{}'",
            (0..rng.usize(..8)).map(|_| ['a', 'Z', 'é', '€', ':', '%', '}'][rng.usize(..7)]).collect::<String>()
        )
    };
    match rng.u8(..12) {
        0..3 => {
            let (name, bits) =
                [("TINYINT", 8), ("SMALLINT", 16), ("MEDIUMINT", 24), ("INT", 32), ("BIGINT", 64)][rng.usize(..5)];
            let (suffix, offset) = if rng.bool() { (" UNSIGNED", 0) } else { ("", 1i128 << (bits - 1)) };
            (format!("{name}{suffix}"), Box::new(move |rng| (rng.i128(0..1 << bits) - offset).to_string()))
        }
        3 => {
            let scale = rng.usize(..=30);
            (
                format!("DECIMAL({},{scale})", whole + scale),
                Box::new(move |rng| format!("{}{}.{}", sign(rng), digits(rng, whole), digits(rng, scale))),
            )
        }
        4 => ("DATE".into(), Box::new(move |rng| format!("'{}'", date(rng)))),
        5 => (format!("DATETIME({scale})"), Box::new(move |rng| format!("'{} {}'", date(rng), clock(rng, 24)))),
        6 => (format!("TIMESTAMP({scale})"), Box::new(move |rng| format!("'{} {}'", date(rng), clock(rng, 24)))),
        7 => (format!("TIME({scale})"), Box::new(move |rng| format!("'{}{}'", sign(rng), clock(rng, 838)))),
        8 => ("DOUBLE".into(), Box::new(|rng| format!("{}e{}", rng.i32(..), rng.i32(-200..200)))),
        9 => (format!("{}({})", ["BINARY", "VARBINARY"][rng.usize(..2)], rng.usize(8..255)), Box::new(bytes)),
        _ => {
            let (kind, charset) = (["CHAR", "VARCHAR"][rng.usize(..2)], ["utf8mb4", "latin1", "utf16"][rng.usize(..3)]);
            (format!("{kind}({}) CHARACTER SET {charset}", rng.usize(8..200)), Box::new(text))
        }
    }
}

struct Bench {
    db: Database,
    connector: Arc<Connector>,
    watchlist: Arc<Watchlist>,
    interpreter: Interpreter,
    changes: Receiver<Change>,
    _server: Mysqld,
}

impl Bench {
    fn start() -> Self {
        let server = Mysqld::start(&[]);
        let (db, mut settings) = (Rig::prepare(&server), Settings::default());
        settings.set("url", &Rig::url_of(server.port)).unwrap();
        let connector =
            Arc::new(Connector::new(settings.access.clone(), settings.access.address.unwrap(), Arc::default()));
        let flavor = connector.connect(server::TIMEOUT).unwrap().flavor;
        let (watchlist, (sender, changes)) = (Arc::new(Watchlist::default()), sync_channel(1 << 16));
        let (side, visibility) = (SideConnection::new(connector.clone()), Arc::new(Visibility::new(flavor)));
        let interpreter = Interpreter::new(
            side,
            Context::default(),
            watchlist.clone(),
            visibility,
            Outbox { changes: sender, wake: || {} },
        );
        Self { db, connector, watchlist, interpreter, changes, _server: server }
    }

    fn watch(&self, table: &str) -> Arc<TableDef> {
        let mut session = self.connector.connect(server::TIMEOUT).unwrap();
        let blueprint = definitions::Blueprint {
            queries: Default::default(),
            scope: Scope::new("app", "*"),
            prefix: "mycache".into(),
            tables: Default::default(),
        };
        let def = Arc::new(definitions::load_table(&mut session, &blueprint, &TableName::new("app", table)).unwrap());
        self.watchlist.add(TableId(1), &Definition::Table(def.clone()));
        def
    }

    /// The code and body of each event that `sql` logs.
    fn events_of(&mut self, sql: &str) -> Vec<(u8, Vec<u8>)> {
        let mut session = self.connector.connect(server::TIMEOUT).unwrap();
        let Place { file_name, position } = server::end_of_log(&mut session).unwrap();
        self.db.run(sql);
        session.run("SET @mariadb_slave_capability = 4").unwrap();
        let request = BinlogRequest::new(9).with_filename(file_name.into_bytes()).with_pos(position.offset);
        let stream =
            session.conn.get_binlog_stream(request.with_flags(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK)).unwrap();
        stream.map(Result::unwrap).map(|event| (event.header().event_type_raw(), event.data().to_vec())).collect()
    }

    fn interpret(&mut self, code: u8, flags: u16, body: &[u8]) -> Vec<Change> {
        self.interpreter
            .handle(&Event { code, flags, timestamp: 0, end: 0, size: 0, body }, Position { file: 1, offset: 0 });
        self.changes.try_iter().collect()
    }

    fn keys_in_table(&mut self, def: &TableDef) -> BTreeSet<Key> {
        let rows = self.db.rows(&format!("SELECT {} FROM {}", def.key_names().join(", "), def.label));
        rows.into_iter().map(|row| def.key_of(row.into_iter().map(|(_, value)| value.unwrap())).unwrap()).collect()
    }

    /// Makes a random table, and gives it with SQL that inserts rows, changes their keys, and deletes them.
    fn random_table(&mut self, seed: u64) -> (Arc<TableDef>, [String; 3]) {
        let rng = &mut Rng::with_seed(seed);
        let types: Vec<Generator> = (0..rng.usize(2..12)).map(|_| random_type(rng)).collect();
        let mut key: Vec<usize> = (0..types.len()).collect();
        rng.shuffle(&mut key);
        key.truncate(rng.usize(1..=3));
        let columns: String = types.iter().enumerate().map(|(index, (kind, _))| format!("c{index} {kind}, ")).collect();
        let key_names: Vec<String> = key.iter().map(|index| format!("c{index}")).collect();
        let (image, compresses) = (["FULL", "MINIMAL", "NOBLOB"][rng.usize(..3)], rng.u8(..2));
        let compression = if is_mariadb() { "GLOBAL log_bin_compress" } else { "binlog_transaction_compression" };
        self.db.run(&format!(
            "CREATE TABLE r{seed} ({columns} PRIMARY KEY ({})); SET binlog_row_image = {image}; SET {compression} = {compresses}",
            key_names.join(", ")
        ));
        let mut row = || {
            let values = types.iter().enumerate().map(|(index, (_, literal))| {
                if key.contains(&index) || rng.u8(..4) > 0 { literal(rng) } else { "NULL".into() }
            });
            format!("({})", values.collect::<Vec<_>>().join(", "))
        };
        let insert =
            format!("INSERT IGNORE INTO r{seed} VALUES {}", (0..30).map(|_| row()).collect::<Vec<_>>().join(", "));
        let update = format!("UPDATE IGNORE r{seed} SET c{} = {} LIMIT 9", key[0], types[key[0]].1(rng));
        (self.watch(&format!("r{seed}")), [insert, update, format!("DELETE FROM r{seed}")])
    }
}

#[test]
fn the_keys_decoded_from_random_tables_are_those_that_select_shows_changing() {
    let mut bench = Bench::start();
    for seed in 0..150 {
        let (def, statements) = bench.random_table(seed);
        for sql in statements {
            let (before, mut decoded) = (bench.keys_in_table(&def), BTreeSet::new());
            for (code, body) in bench.events_of(&sql) {
                for change in bench.interpret(code, 0, &body) {
                    let Change::Rows { keys, .. } = change else { panic!("seed {seed}: a broad eviction for {sql}") };
                    decoded.extend(keys);
                }
            }
            assert_eq!(decoded, &before ^ &bench.keys_in_table(&def), "seed {seed}: {sql}");
        }
    }
}

#[test]
fn truncated_or_corrupted_events_never_panic_and_never_pass_for_no_change() {
    let (mut bench, mut rng) = (Bench::start(), Rng::with_seed(1));
    for seed in 0..12 {
        let (_, [insert, update, _]) = bench.random_table(seed);
        let events = bench.events_of(&format!("{insert}; {update}; ALTER TABLE t COMMENT 'é'"));
        for (index, (code, body)) in events.iter().enumerate() {
            let cuts = (0..body.len())
                .filter(|length| *length < 100 || length % 37 == 0)
                .map(|length| body[..length].to_vec());
            let flips = (0..40.min(body.len())).map(|_| {
                let mut body = body.clone();
                let at = rng.usize(..body.len());
                body[at] = rng.u8(..);
                body
            });
            for damaged in cuts.chain(flips.collect::<Vec<_>>()) {
                let opening = events[..index].iter().rposition(|(code, _)| matches!(code, 33 | 34 | 162)).unwrap_or(0);
                events[opening..index].iter().for_each(|(code, body)| drop(bench.interpret(*code, 0, body)));
                let changes = bench.interpret(*code, 0, &damaged);
                let is_cut_rows_event = matches!(code, 23..=25 | 30..=32 | 166..=171) && damaged.len() < body.len();
                assert!(
                    !is_cut_rows_event || !changes.is_empty(),
                    "seed {seed}: event {code} cut to {}",
                    damaged.len()
                );
                // A damaged table map shows when its rows are read.
                events.get(index + 1).into_iter().for_each(|(code, body)| drop(bench.interpret(*code, 0, body)));
            }
        }
    }
    const INCIDENT: u8 = 26;
    for unknown in [INCIDENT, 99] {
        assert!(matches!(
            bench.interpret(unknown, 0, b"")[..],
            [Change::Definitions(Extent::Everything, Reason::UnknownEvent)]
        ));
    }
    assert!(bench.interpret(99, 0x80, b"").is_empty(), "the server marked it as safe to ignore");
}
