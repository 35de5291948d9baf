//! Reads a table in key order, a range at a time.

use super::rows::{Selected, query, select};
use super::{Points, Session, is_table};
use crate::base::Allowance;
use crate::base::error::Result;
use crate::schema::{Key, KeyColumn, KeyType, Row, TableDef, TextType, sql};

/// Counting stops here, and the server's estimate takes over.
const MOST_COUNTED: u64 = 100_000;

pub struct Range {
    pub rows: Vec<(Key, Row)>,
    /// The SQL condition for the rows after these, unless the table ends here.
    pub rest: Option<String>,
}

pub const WHOLE_TABLE: &str = "TRUE";

/// The first `limit` rows that meet `condition`, or as many as the allowance covers. `None` if the table no longer fits
/// `def`.
pub fn read(
    session: &mut Session,
    points: &Points,
    def: &TableDef,
    condition: &str,
    limit: usize,
    allowance: &Allowance,
) -> Result<Option<Range>> {
    let numbers: Vec<String> =
        def.key.iter().filter_map(|column| Some(name(def, column) + to_number(&column.kind)?)).collect();
    let extra = if numbers.is_empty() { String::new() } else { format!(", CONCAT_WS(',', {})", numbers.join(", ")) };
    let order: Vec<String> = def.key.iter().map(|column| name(def, column)).collect();
    let sql = select(def, &extra, &format!("{condition} ORDER BY {} LIMIT {limit}", order.join(", ")));
    let found = match query(session, points, def, &sql, allowance) {
        Err(error) if error.is_missing_or_denied() => None,
        found => found?,
    };
    Ok(found.map(|Selected { rows: found, is_cut }| {
        let rest =
            found.last().filter(|_| is_cut || found.len() == limit).map(|(row, numbers)| after(def, row, numbers));
        // A row whose id no client could send, such as an invalid date, is left out.
        let keyed = found.into_iter().filter(|(row, _)| !has_lossy_key(def, row)).filter_map(|(row, numbers)| {
            let id = values(def, &row, &numbers)
                .map(|(column, text, number)| if column.kind == KeyType::Float { number } else { text });
            Some((def.key_of(id).ok()?, row))
        });
        Range { rows: keyed.collect(), rest }
    }))
}

/// The number of rows: exact for a small table, and estimated for a large one.
pub fn count(session: &mut Session, def: &TableDef) -> Result<u64> {
    let (table, is_table) = (sql::table(&def.name), is_table(&def.name));
    let counted = session
        .record(&format!("SELECT COUNT(*) FROM (SELECT 1 FROM {table} LIMIT {MOST_COUNTED}) counted"))?
        .number(0);
    if counted < MOST_COUNTED {
        return Ok(counted);
    }
    Ok(session
        .record(&format!("SELECT MAX(TABLE_ROWS) FROM information_schema.TABLES WHERE {is_table}"))?
        .number(0)
        .max(counted))
}

/// Whether the row's id may be misprinted. MySQL prints `?` for bytes that it cannot convert, and the result may be
/// another row's id.
fn has_lossy_key(def: &TableDef, row: &Row) -> bool {
    def.key.iter().any(|column| {
        matches!(&column.kind, KeyType::Text(TextType::Characters { charset }, _) if !charset.starts_with("utf") && charset != "latin1")
            && row.get(column.column).is_some_and(|text| text.contains(&b'?'))
    })
}

fn name(def: &TableDef, column: &KeyColumn) -> String {
    sql::identifier(&def.columns[column.column].name)
}

/// For the types whose text does not give their place in the order: what turns the column into a number that does.
fn to_number(kind: &KeyType) -> Option<&'static str> {
    match kind {
        KeyType::Float => Some(" + 0e0"),
        KeyType::Text(TextType::Enum { .. } | TextType::Set { .. }, _) => Some(" + 0"),
        _ => None,
    }
}

/// Each key column with its text in the row, and with its number if it has one.
fn values<'a>(
    def: &'a TableDef,
    row: &'a Row,
    numbers: &'a [u8],
) -> impl Iterator<Item = (&'a KeyColumn, &'a [u8], &'a [u8])> {
    let mut numbers = numbers.split(|&byte| byte == b',');
    def.key.iter().map(move |column| {
        let number = to_number(&column.kind).and_then(|_| numbers.next());
        (column, row.get(column.column).unwrap_or_default(), number.unwrap_or_default())
    })
}

/// The condition for the rows after this one. It compares column by column, because MariaDB uses no index for `(a, b) >
/// (x, y)`.
fn after(def: &TableDef, row: &Row, numbers: &[u8]) -> String {
    let (mut equal, mut alternatives) = (String::new(), Vec::new());
    for (column, text, number) in values(def, row, numbers) {
        let (name, mut literal) = (name(def, column), String::new());
        match column.kind {
            KeyType::Float => sql::push_literal(&mut literal, &KeyType::Double, number),
            _ if !number.is_empty() => literal = String::from_utf8_lossy(number).into_owned(),
            _ => sql::push_literal(&mut literal, &column.kind, text),
        }
        let greater = match &column.kind {
            // No index is used for `>` on an ENUM either.
            KeyType::Text(TextType::Enum { labels }, _) => {
                let later =
                    (literal.parse().unwrap_or(0) + 1..=labels.len()).map(|index| format!(" OR {name} = {index}"));
                format!("(FALSE{})", later.collect::<String>())
            }
            _ => format!("{name} > {literal}"),
        };
        alternatives.push(format!("({equal}{greater})"));
        equal += &format!("{name} = {literal} AND ");
    }
    format!("({})", alternatives.join(" OR "))
}
