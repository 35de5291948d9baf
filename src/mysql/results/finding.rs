//! The SELECTs of a FIND. Values without a limit share one, in which MySQL marks the values that each row has.

use super::collecting::{Collected, Collector};
use crate::base::error::{Code, Error, Result};
use crate::mysql::application_mode::Script;
use crate::mysql::interests::Arguments;
use crate::mysql::{Session, rows};
use crate::schema::{FindPlan, Key, sql};

/// Values that have this many rows together are read one by one.
const MOST_SHARED_ROWS: usize = 5000;
const NO_SUCH_INDEX: u16 = 1176;

pub fn shows_ddl(error: &Error) -> bool {
    error.is_missing_or_denied() || error.number == Some(NO_SUCH_INDEX)
}

/// Gives `None` for a key that was left unread.
pub fn select(
    session: &mut Session,
    plan: &FindPlan,
    keys: &[Key],
    arguments: &[Arguments],
    collector: &Collector,
) -> Result<Vec<Option<Collected>>> {
    let limits: Vec<Option<u64>> = keys.iter().map(|key| plan.limit_in(key)).collect();
    let (shared, limited): (Vec<usize>, Vec<usize>) = (0..keys.len()).partition(|&index| limits[index].is_none());
    let groups: Vec<&[usize]> =
        [&shared[..]].into_iter().chain(limited.chunks(1)).filter(|own| !own.is_empty()).collect();
    let statement = |group: &&[usize]| match **group {
        [index] => statement(plan, "", &equals(plan, &arguments[index]), limits[index]),
        _ => shared_statement(plan, &group.iter().map(|&index| &arguments[index]).collect::<Vec<_>>()),
    };
    let selects: Vec<String> = groups.iter().map(statement).collect();
    let outcome =
        session.select_each(Script { selects: &selects, as_application: false, time_limit: None }, |group, rows| {
            match groups[group].len() {
                1 => Ok(vec![collector.one(rows)?]),
                count => collector.marked(rows, count, MOST_SHARED_ROWS),
            }
        });
    let results = match outcome {
        Err(error) if keys.len() > 1 && (error.is_unread() || !error.is_outage()) => Vec::new(),
        Err(error) if rows::is_about_a_value(&error) => {
            return Err(Code::BadId.because(format!("the value does not fit its column: {}", error.message)));
        }
        outcome => outcome?,
    };
    let mut collected: Vec<Option<Collected>> = keys.iter().map(|_| None).collect();
    for (&index, own) in groups.iter().copied().flatten().zip(results.into_iter().flatten()) {
        collected[index] = Some(own);
    }
    Ok(collected)
}

fn shared_statement(plan: &FindPlan, group: &[&Arguments]) -> String {
    let conditions: Vec<String> = group.iter().map(|arguments| equals(plan, arguments)).collect();
    let any = match &plan.find.columns[..] {
        [column] => {
            let values: Vec<&str> = group.iter().map(|arguments| arguments.literal(0)).collect();
            format!("{} IN ({})", sql::identifier(column), values.join(","))
        }
        _ => conditions.join(" OR "),
    };
    statement(plan, &format!(", CONCAT({}) AS marks", conditions.join(",")), &any, Some(MOST_SHARED_ROWS as u64))
}

fn equals(plan: &FindPlan, arguments: &Arguments) -> String {
    let columns = plan.find.columns.iter().enumerate();
    let each: Vec<String> =
        columns.map(|(index, name)| format!("{}={}", sql::identifier(name), arguments.literal(index))).collect();
    format!("({})", each.join(" AND "))
}

/// Left to itself, MySQL may scan the table in the order of its key.
fn statement(plan: &FindPlan, extra: &str, condition: &str, limit: Option<u64>) -> String {
    let FindPlan { find, selected, index, order, is_unique } = plan;
    let (table, index) = (sql::table(&find.table), sql::identifier(index));
    let order = if *is_unique { String::new() } else { format!(" ORDER BY {order}") };
    let limit = limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
    format!("SELECT {selected}{extra} FROM {table} own FORCE INDEX ({index}) WHERE {condition}{order}{limit}")
}
