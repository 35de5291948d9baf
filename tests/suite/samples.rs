//! Columns of every type, with values at the edges of each.

use testbed::is_mariadb;

/// A type and SQL literals of it.
pub type Sample = (&'static str, &'static [&'static str]);

const KEYS: &[Sample] = &[
    ("TINYINT", &["-128", "0", "127"]),
    ("TINYINT UNSIGNED", &["200"]),
    ("SMALLINT", &["-32768"]),
    ("SMALLINT UNSIGNED", &["65535"]),
    ("MEDIUMINT", &["-1", "-8388608", "8388607"]),
    ("MEDIUMINT UNSIGNED", &["16777215"]),
    ("INT", &["-2147483648"]),
    ("INT UNSIGNED", &["4000000000"]),
    ("INT(5) ZEROFILL", &["42", "0"]),
    ("BIGINT", &["-9223372036854775808", "9007199254740993", "9007199254740992"]),
    ("BIGINT UNSIGNED", &["18446744073709551615"]),
    ("YEAR", &["0", "1901", "2155"]),
    ("DECIMAL(10,2)", &["0", "-0.5", "12345678.99"]),
    ("DECIMAL(65,30)", &["-12345678901234567890123456789012345.000000001000000000000000000007", "1"]),
    ("DECIMAL(9,0)", &["999999999", "-1"]),
    ("DECIMAL(4,4)", &["0.0012"]),
    ("DECIMAL(6,2) ZEROFILL", &["1.5"]),
    ("FLOAT", &["1.1", "-3e20"]),
    ("DOUBLE", &["0.1", "1e300", "-2.5e-10", "0"]),
    ("BIT(1)", &["0", "1"]),
    ("BIT(17)", &["b'10000000000000101'"]),
    ("BINARY(4)", &["x'01020000'", "x'00000000'", "x'7b25ff20'"]),
    ("VARBINARY(300)", &["x'610062'", "''", "x'0d0a'", "x'6120'"]),
    ("CHAR(4) COLLATE utf8mb4_bin", &["'ab'", "''", "'é😀'"]),
    ("CHAR(100)", &["'long char'"]),
    ("VARCHAR(20)", &["'Alice'", "'a:b'", "'{x}y'", "'%s%n'", "'JSON'", "'一'", "'it''s \\\\'", "'pad '"]),
    ("VARCHAR(700)", &["REPEAT('é', 300)"]),
    ("VARCHAR(20) CHARACTER SET latin1", &["'é€'", "'plain'"]),
    ("VARCHAR(20) CHARACTER SET utf8mb3", &["'é'"]),
    ("VARCHAR(20) CHARACTER SET utf16", &["'é😀'", "'a'"]),
    ("CHAR(5) CHARACTER SET utf32", &["'é'"]),
    ("CHAR(5) CHARACTER SET ucs2", &["'a'"]),
    ("VARCHAR(20) CHARACTER SET sjis", &["'表示'"]),
    ("VARCHAR(20) CHARACTER SET cp1251", &["'Привет'"]),
    ("ENUM('a', 'it''s', 'é', '2', 'b\\\\c')", &["'a'", "'it''s'", "'é'", "'2'", "'b\\\\c'"]),
    ("SET('x', 'y', 'z')", &["''", "'x,z'"]),
    ("DATE", &["'2024-02-29'", "'0000-00-00'", "'9999-12-31'"]),
    ("DATETIME", &["'2024-01-02 03:04:05'", "'0000-00-00 00:00:00'"]),
    ("DATETIME(3)", &["'2024-01-02 03:04:05.120'"]),
    ("DATETIME(6)", &["'1000-01-01 00:00:00.000001'"]),
    ("TIMESTAMP", &["'2024-01-02 03:04:05'", "'0000-00-00 00:00:00'"]),
    ("TIMESTAMP(3)", &["'2024-01-02 03:04:05.120'", "'2038-01-18 00:00:00'"]),
    ("TIME", &["'-838:59:59'", "'00:00:00'", "'12:34:56'"]),
    ("TIME(1)", &["'-00:00:00.1'"]),
    ("TIME(2)", &["'-01:02:03.04'", "'01:02:03.99'"]),
    ("TIME(4)", &["'-00:00:01.0001'"]),
    ("TIME(6)", &["'-100:00:00.000001'"]),
];

const MARIADB_KEYS: &[Sample] = &[
    (
        "UUID",
        &[
            "'123e4567-e89b-12d3-a456-426614174000'",
            "'f47ac10b-58cc-4372-a567-0e02b2c30000'",
            "'018f3c1e-7b00-7abc-8def-0123456789ab'",
        ],
    ),
    ("INET6", &["'2001:db8::'", "'::ffff:1.2.3.4'", "'1:0:2:3:4:5:6:7'"]),
    ("INET4", &["'10.1.0.0'"]),
];

const OTHERS: &[Sample] = &[
    ("TINYTEXT", &["'line\\r\\nbreak'"]),
    ("TEXT", &["''", "REPEAT('😀', 3000)"]),
    ("MEDIUMBLOB", &["x'00ff0d0a'"]),
    ("LONGTEXT", &["REPEAT('x', 70000)"]),
    ("JSON", &["JSON_OBJECT('a', 1e20, 'b', 2.50)", "'null'", "JSON_ARRAY(REPEAT('y', 70000))"]),
    ("FLOAT(7,3)", &["1234.5678"]),
    ("BIT(64)", &["18446744073709551615"]),
    ("GEOMETRY", &["ST_GeomFromText('LINESTRING(0 0, 1 1)')"]),
];

const MARIADB_OTHERS: &[Sample] =
    &[("TEXT COMPRESSED", &["REPEAT('z', 5000)"]), ("VARCHAR(300) COMPRESSED", &["REPEAT('z', 200)"])];

pub fn key_types() -> Vec<Sample> {
    [KEYS, if is_mariadb() { MARIADB_KEYS } else { &[] }].concat()
}

pub fn all_types() -> Vec<Sample> {
    [&key_types()[..], OTHERS, if is_mariadb() { MARIADB_OTHERS } else { &[] }].concat()
}

/// SQL for a table `wide` with a column of every type before its key `id`, and its number of rows. The last row is
/// all NULL.
pub fn wide_table() -> (String, i64) {
    let types = all_types();
    let columns: String =
        types.iter().enumerate().map(|(index, (kind, _))| format!("c{index} {kind} NULL, ")).collect();
    let mut sql = format!("SET sql_mode = ''; CREATE TABLE wide ({columns} id INT PRIMARY KEY, v INT)");
    let rows = types.iter().map(|(_, values)| values.len()).max().unwrap() + 1;
    for row in 0..rows {
        let values: Vec<&str> = types.iter().map(|(_, values)| values.get(row).copied().unwrap_or("NULL")).collect();
        sql += &format!("; INSERT INTO wide VALUES ({}, {row}, 0)", values.join(", "));
    }
    (sql, rows as i64)
}

/// SQL for tables `k0`, `k1` and so on, each with a key of another type.
pub fn key_tables() -> String {
    let table = |(index, (kind, values)): (usize, Sample)| {
        let rows: Vec<String> = values.iter().map(|value| format!("({value}, 0)")).collect();
        format!(
            "; CREATE TABLE k{index} (id {kind} NOT NULL PRIMARY KEY, v INT); INSERT INTO k{index} VALUES {}",
            rows.join(", ")
        )
    };
    "SET sql_mode = ''".to_owned() + &key_types().into_iter().enumerate().map(table).collect::<String>()
}

/// Asserts that every row of the key tables is found under the id that SELECT prints. Returns how many there are.
pub fn assert_key_tables_current(rig: &mut testbed::Rig) -> u64 {
    let mut count = 0;
    for (index, (kind, _)) in key_types().into_iter().enumerate() {
        let (table, rows) = (format!("k{index}"), rig.db.rows(&format!("SELECT * FROM k{index}")));
        let ids = rows.iter().map(|row| row[0].1.as_deref().unwrap());
        let command: Vec<&[u8]> = [b"MYCACHE.MGET", table.as_bytes()].into_iter().chain(ids).collect();
        let got =
            rig.client.try_parts(&command).unwrap_or_else(|error| panic!("{kind}: {error}")).into_sequence().unwrap();
        let got: Vec<_> = got.into_iter().map(|row| testbed::Client::to_row(row).unwrap_or_default()).collect();
        assert_eq!(got, rows, "{kind}");
        count += rows.len() as u64;
    }
    count
}
