//! Under random writes, cached rows and results equal MySQL's after SYNC, and few are lost that did not change.
//!
//! In the SQL here, `#` is an id or a score, `$` a name, `@` a date and `~` a price.

use fastrand::Rng;
use testbed::{Client, Rig, Row, is_mariadb};

use crate::catalog::use_catalog;

const IDS: u8 = 24;
const CALLS_PER_SHAPE: usize = 4;
const ROUNDS: usize = 120;

/// A team's delete reaches replies through members and posts.
const SCHEMA: &str = "GRANT SHOW VIEW, TRIGGER ON app.* TO cache; \
    CREATE TABLE team (id VARCHAR(12) PRIMARY KEY, size INT); \
    CREATE TABLE member (id INT PRIMARY KEY, team VARCHAR(12), boss INT, name VARCHAR(12), state ENUM('on', 'off'), score INT, \
        KEY (name), KEY (score), \
        FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE ON UPDATE CASCADE, \
        FOREIGN KEY (boss) REFERENCES member (id) ON DELETE SET NULL); \
    CREATE TABLE post (id INT PRIMARY KEY, member INT, editor INT, day DATE, at DATETIME, stamp TIMESTAMP NULL, price DECIMAL(6, 2), \
        KEY (day), KEY (at), \
        FOREIGN KEY (member) REFERENCES member (id) ON DELETE CASCADE ON UPDATE CASCADE, \
        FOREIGN KEY (editor) REFERENCES member (id) ON DELETE SET NULL ON UPDATE SET NULL); \
    CREATE TABLE reply (id INT PRIMARY KEY, post INT, parent INT, votes INT, \
        FOREIGN KEY (post) REFERENCES post (id) ON DELETE CASCADE, \
        FOREIGN KEY (parent) REFERENCES reply (id) ON DELETE CASCADE); \
    CREATE VIEW active AS SELECT id, name AS label, score FROM member WHERE state = 'on'; \
    CREATE VIEW signed AS SELECT p.id, p.price, m.name FROM post p JOIN member m ON m.id = p.member";

/// It also depends on each post that the join makes it skip, which can be most of them.
const SKIPPING_PAGE: &str = "SELECT p.*, m.name FROM post p JOIN member m ON m.id = p.member AND m.state = 'on' WHERE p.id > # ORDER BY p.id LIMIT 2";

const SHAPES: &[&str] = &[
    "SELECT * FROM member WHERE name = $",
    "SELECT * FROM member WHERE LOWER(name) = $",
    "SELECT * FROM member WHERE UPPER(name) = UPPER($)",
    "SELECT * FROM team WHERE id IN ($, $)",
    "SELECT * FROM member WHERE team = $",
    "SELECT * FROM member WHERE boss = #",
    "SELECT * FROM post WHERE editor = #",
    "SELECT * FROM reply WHERE post IN (#, #, #)",
    "SELECT * FROM reply WHERE parent = # OR id = #",
    "SELECT * FROM member WHERE (id, state) IN ((#, 'on'), (#, 'off'), (#, 'on'))",
    "SELECT * FROM member WHERE name = $ OR (boss = # AND state = 'on')",
    "SELECT * FROM member WHERE team = $ AND state <> 'off' AND score IS NOT NULL",
    "SELECT * FROM member WHERE boss IS NULL AND score < 4",
    "SELECT * FROM post WHERE member IN (SELECT id FROM member WHERE name = $)",
    "SELECT * FROM post p WHERE member = # AND EXISTS (SELECT 1 FROM reply r WHERE r.post = p.id)",
    "SELECT * FROM post p WHERE member = # AND NOT EXISTS (SELECT 1 FROM reply r WHERE r.post = p.id AND r.votes > 9)",
    "SELECT * FROM post WHERE id IN (#, #) AND editor NOT IN (SELECT boss FROM member WHERE team = $)",
    "SELECT * FROM member WHERE team = $ AND id NOT IN (#, #)",
    "SELECT * FROM active WHERE label = $",
    "SELECT * FROM signed WHERE id = #",
    "SELECT * FROM member WHERE score BETWEEN # AND #",
    "SELECT * FROM post WHERE id > # AND id <= #",
    "SELECT * FROM post WHERE day >= @ AND day < @",
    "SELECT * FROM post WHERE at BETWEEN @ AND @",
    "SELECT * FROM post WHERE stamp > @ AND stamp <= @",
    "SELECT * FROM post WHERE price < ~ AND price > 1.505",
    "SELECT * FROM post WHERE id > # ORDER BY id LIMIT 3",
    "SELECT * FROM post WHERE at < @ ORDER BY at DESC, id DESC LIMIT 3",
    "SELECT * FROM member WHERE (score, id) > (#, #) ORDER BY score, id LIMIT 3",
    "SELECT * FROM member WHERE score > # OR (score = # AND id > #) ORDER BY score, id LIMIT 2",
    "SELECT score FROM member WHERE score >= # ORDER BY score LIMIT 3",
    "SELECT * FROM member ORDER BY score, id LIMIT 4",
    "SELECT * FROM member ORDER BY score DESC, id LIMIT 2 OFFSET 2",
    "SELECT p.*, m.name FROM post p JOIN member m ON m.id = p.member WHERE m.state = 'on' AND p.id BETWEEN # AND #",
    "SELECT p.*, m.name FROM post p LEFT JOIN member m ON m.id = p.editor WHERE p.id > # ORDER BY p.id LIMIT 2",
    SKIPPING_PAGE,
    "SELECT m.*, t.size FROM member m JOIN team t ON t.id = m.team WHERE m.id IN (#, #)",
    "SELECT r.*, m.name FROM member m JOIN post p ON p.member = m.id JOIN reply r ON r.post = p.id WHERE m.team = $",
];

const FINDS: [(&str, &str, char); 6] = [
    ("team", "id", '$'),
    ("member", "name", '$'),
    ("member", "team", '$'),
    ("post", "editor", '#'),
    ("post", "day", '@'),
    ("reply", "post", '#'),
];

/// Some are equal under one collation, and differ under another.
const NAMES: [&str; 20] = [
    "ann",
    "ANN",
    "änn",
    "bob",
    "José",
    "jose",
    "Zoë",
    "straße",
    "strasse",
    "Иван",
    "иван",
    "Пётр",
    "петр",
    "Ольга",
    "Νίκος",
    "νικοσ",
    "王伟",
    "さくら",
    "サクラ",
    "Łukasz",
];

const INSERTS: [&str; 4] = [
    "INSERT IGNORE INTO team VALUES ($, #)",
    "INSERT IGNORE INTO member VALUES (#, $, (SELECT MAX(id) FROM (SELECT id FROM member WHERE id = # LIMIT 1) found), $, 1 + # % 2, NULLIF(# DIV 2, 5))",
    "INSERT IGNORE INTO post VALUES (#, #, NULLIF(#, 1), @, @ + INTERVAL # DIV 12 HOUR, @, ~)",
    "INSERT IGNORE INTO reply VALUES (#, #, NULL, #)",
];

const WRITES: &[&str] = &[
    "UPDATE team SET size = # WHERE id = $",
    "UPDATE IGNORE team SET id = $ WHERE id = $",
    "DELETE FROM team WHERE id = $",
    "UPDATE member SET name = $ WHERE id = #",
    "UPDATE member SET name = $ WHERE name = $",
    "UPDATE member SET score = # WHERE id IN (#, #)",
    "UPDATE member SET score = NULL WHERE id = #",
    "UPDATE member SET state = IF(state = 'on', 'off', 'on') WHERE id = #",
    "UPDATE IGNORE member SET team = $ WHERE id = #",
    "UPDATE IGNORE member SET boss = # WHERE id = #",
    "UPDATE IGNORE member SET id = # WHERE id = #",
    "DELETE FROM member WHERE id = #",
    "UPDATE post SET day = @, at = @ WHERE id = #",
    "UPDATE post SET stamp = @, price = ~ WHERE id = #",
    "UPDATE post SET at = NULL WHERE id = #",
    "UPDATE IGNORE post SET member = #, editor = # WHERE id = #",
    "DELETE FROM post WHERE id = #",
    "UPDATE reply SET votes = # WHERE post = #",
    "UPDATE IGNORE reply SET parent = # WHERE id = # AND id > 12",
    "DELETE FROM reply WHERE id = #",
];

/// Gives the SQL with random values, and those values.
fn fill_in(shape: &str, rng: &mut Rng) -> (String, Vec<String>) {
    let (mut sql, mut values) = (String::new(), Vec::new());
    for character in shape.chars() {
        let (value, quote) = match character {
            '#' => (rng.u8(1..=IDS).to_string(), ""),
            '~' => (format!("{}.50", rng.u8(..9)), ""),
            '$' => (rng.choice(NAMES).unwrap().into(), "'"),
            '@' => (format!("2024-05-{:02}", rng.u8(1..=IDS)), "'"),
            _ => {
                sql.push(character);
                continue;
            }
        };
        sql += &format!("{quote}{value}{quote}");
        values.push(value);
    }
    (sql, values)
}

/// The cached entries of one query or table.
struct Group {
    name: String,
    /// For each entry: the words of its read, the SQL that must give the same, and what that gave last.
    entries: Vec<(Vec<String>, String, Vec<Row>)>,
    /// Over the rounds that count: the entries that missed, and those that changed.
    lost: u64,
    changed: u64,
}

impl Group {
    fn new(name: &str, entries: impl Iterator<Item = (Vec<String>, String)>) -> Self {
        let entries = entries.map(|(command, sql)| (command, sql, Vec::new())).collect();
        Self { name: name.into(), entries, lost: 0, changed: 0 }
    }

    /// Asserts that every entry is right. Gives how many had changed.
    fn check(&mut self, rig: &mut Rig, history: &str) -> u64 {
        let mut changed = 0;
        let counted =
            self.entries.iter().flat_map(|(words, ..)| [vec![words.len().to_string()], words.clone()].concat());
        let batch: Vec<String> = ["MYCACHE.BATCH".into()].into_iter().chain(counted).collect();
        let replies = rig.client.try_parts(&batch).unwrap().into_sequence().unwrap();
        for ((words, sql, last), reply) in self.entries.iter_mut().zip(replies) {
            assert!(!matches!(reply, redis::Value::ServerError(_)), "{sql}: {reply:?}");
            let rows = if words[0] == "GET" { vec![reply] } else { reply.into_sequence().unwrap() };
            let mut cached: Vec<Row> = rows.into_iter().filter_map(Client::to_row).collect();
            let mut stored = rig.db.rows(sql);
            cached.sort();
            stored.sort();
            assert!(
                cached == stored,
                "{sql} is wrong after {history}:\n{}\ninstead of\n{}",
                shown(&cached),
                shown(&stored)
            );
            changed += u64::from(stored != *last);
            *last = stored;
        }
        changed
    }
}

fn shown(rows: &[Row]) -> String {
    let value =
        |(_, value): &(_, Option<Vec<u8>>)| String::from_utf8_lossy(value.as_deref().unwrap_or(b"NULL")).into_owned();
    format!("{:?}", rows.iter().map(|row| row.iter().map(value).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>())
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

fn groups(rig: &mut Rig, rng: &mut Rng, seed: u64) -> Vec<Group> {
    let (mut groups, mut catalog) = (Vec::new(), String::new());
    for (index, shape) in SHAPES.iter().enumerate() {
        catalog += &format!("[query.q{index}]\nsql = \"{}\"\n", shape.replace(['#', '$', '@', '~'], "?"));
        let calls = (0..CALLS_PER_SHAPE).map(|_| fill_in(shape, rng));
        // Every other shape goes through SQL, with its values as literals. The seed decides which.
        let read = |(sql, values): (String, Vec<String>)| match (index + seed as usize) % 2 {
            0 => (words(&format!("QUERY q{index} {}", values.join(" "))), sql),
            _ => (vec!["SQL".into(), sql.clone()], sql),
        };
        groups.push(Group::new(shape, calls.map(read)));
    }
    use_catalog(rig, &catalog);
    let rng = &mut Rng::with_seed(seed);
    for (table, column, value) in FINDS {
        let calls =
            (0..CALLS_PER_SHAPE).map(|_| fill_in(&format!("SELECT * FROM {table} WHERE {column} = {value}"), rng));
        let read = |(sql, values): (String, Vec<String>)| (words(&format!("FIND {table} {column} {}", values[0])), sql);
        groups.push(Group::new(&format!("{table} by {column}"), calls.map(read)));
    }
    for table in ["member", "post", "reply"] {
        let row = |id| (words(&format!("GET {table} {id}")), format!("SELECT * FROM {table} WHERE id = {id}"));
        groups.push(Group::new(table, (1..=IDS).map(row)));
    }
    groups
}

fn run(collation: &str, seed: u64) {
    let (mut rig, mut rng) =
        (Rig::new(&format!("ALTER DATABASE app COLLATE {collation}; {SCHEMA}")), Rng::with_seed(seed));
    // So that the ids without a row stay cached too.
    rig.client.run("CONFIG SET mycache.negative-ttl 600 mycache.sql yes");
    let seeds = INSERTS.iter().flat_map(|insert| [*insert; 3 * IDS as usize]);
    rig.write(&seeds.map(|insert| fill_in(insert, &mut rng).0).collect::<Vec<_>>().join("; "));
    let mut groups = groups(&mut rig, &mut rng, seed);
    for round in 0..=ROUNDS {
        let (format, image) = match round % 10 {
            0 | 5 => ("STATEMENT", "FULL"),
            3 => ("ROW", "MINIMAL"),
            _ => ("ROW", "FULL"),
        };
        let writes =
            [rng.choice(WRITES).unwrap(), &rng.choice(INSERTS).unwrap()].map(|write| fill_in(write, &mut rng).0);
        let sql = format!("SET binlog_format = {format}, binlog_row_image = {image}; {}", writes.join("; "));
        rig.write(&sql);
        let mut misses = ((format, image) == ("ROW", "FULL")).then(|| rig.client.stat("misses"));
        for group in &mut groups {
            let changed = group.check(&mut rig, &format!("round {round}, {sql}"));
            if let Some(misses) = &mut misses {
                let before = std::mem::replace(misses, rig.client.stat("misses"));
                group.lost += *misses - before;
                group.changed += changed;
            }
        }
    }
    let (lost, changed) = groups.iter().fold((0, 0), |(lost, changed), own| (lost + own.lost, changed + own.changed));
    // A change can reach an entry and leave it the same, as when a join finds another row with the same values.
    let is_wasteful = |group: &&Group| {
        let rounds_per_loss = if group.name == SKIPPING_PAGE { 10 } else { 25 };
        group.lost > 2 * group.changed + (group.entries.len() * ROUNDS / rounds_per_loss) as u64
    };
    let describe = |group: &Group| format!("{} lost for {} changed: {}", group.lost, group.changed, group.name);
    let wasteful: Vec<String> = groups.iter().filter(is_wasteful).map(describe).collect();
    assert!(wasteful.is_empty() && lost <= 2 * changed, "{lost} lost for {changed} changed in all: {wasteful:#?}");
    assert!(changed > 300, "only {changed} entries changed");
}

#[test]
fn under_the_newest_collation() {
    run(if is_mariadb() { "utf8mb4_uca1400_ai_ci" } else { "utf8mb4_0900_ai_ci" }, 1);
}

#[test]
fn under_the_general_collation() {
    run("utf8mb4_general_ci", 2);
}

#[test]
fn under_a_languages_collation() {
    run("utf8mb4_swedish_ci", 3);
}

#[test]
fn under_a_binary_collation() {
    run("utf8mb4_bin", 4);
}
