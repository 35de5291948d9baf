//! The figures of STATUS as lines of `INFO mycache`.

use std::cmp::Reverse;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::traffic::{self, Figure};
use crate::base::Tick;
use crate::base::error::one_line;
use crate::cache::{Count, Table};
use crate::ports::{Info, Reply};
use crate::services::{Context, Feature, Fields};

/// What a name cannot have in an INFO line.
const IN_INFO: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// A script can go through this many lines without holding Redis up.
const BUSIEST: usize = 100;
/// More lines would hold Redis up.
const MOST_LINES: usize = 500;

/// The overview's values, with a line of numbers for each of the most-read tables and queries.
pub fn info(cx: &Context, features: &[&dyn Feature], info: &mut dyn Info) {
    if info.begin_section("node") {
        for (name, value) in flatten(super::overview(cx, features, None)) {
            info.add(&one_line(&name), &one_line(&value));
        }
    }
    let (mut tables, now) = (None, cx.now());
    for section in ["busiest", "others"] {
        if info.begin_section(section) {
            let tables = tables.get_or_insert_with(|| busiest_first(cx));
            let (busiest, others) = tables.split_at(tables.len().min(BUSIEST));
            add_lines(if section == "busiest" { busiest } else { others }, now, info);
        }
    }
}

/// Shapes come and go, so they have no lines. Each section is sorted by name.
fn busiest_first<'a>(cx: &'a Context) -> Vec<&'a Table> {
    let reads = |table: &Table| Reverse(table.stats().get(Count::Hits) + table.stats().get(Count::Misses));
    let mut ranked: Vec<_> = cx.cache.tables().map(|(id, table)| ((reads(table), id.0), table)).collect();
    ranked.sort_unstable_by_key(|(rank, _)| *rank);
    let listed = ranked.into_iter().map(|(_, table)| table).filter(|table| table.def().shape().is_none());
    let mut tables: Vec<&Table> = listed.take(MOST_LINES).collect();
    let count = tables.len().min(BUSIEST);
    let (busiest, others) = tables.split_at_mut(count);
    for section in [busiest, others] {
        section.sort_by_cached_key(|table| table.def().name());
    }
    tables
}

fn add_lines(tables: &[&Table], now: Tick, info: &mut dyn Info) {
    let (mut name, mut line) = (String::new(), String::new());
    for table in tables {
        name.clear();
        name.push_str(if table.def().as_query().is_some() { "query." } else { "table." });
        name.extend(utf8_percent_encode(table.def().label(), IN_INFO));
        line.clear();
        line.push_str(if table.coverage().is_watched() { "has_feed=1" } else { "has_feed=0" });
        push_figure(&mut line, "queued_ids", Figure::Count(table.queued() as u64));
        traffic::each_figure(table.stats(), table.timings(), now, |name, figure| push_figure(&mut line, name, figure));
        info.add(&name, &line);
    }
}

#[inline(always)]
fn push_figure(line: &mut String, name: &str, figure: Figure) {
    let mut push_name = |parts: &[&str]| {
        line.push(',');
        parts.iter().for_each(|part| line.push_str(part));
        line.push('=');
    };
    match figure {
        Figure::Count(count) => {
            push_name(&[name]);
            push_count(line, count);
        }
        Figure::Share(share) => {
            push_name(&[name]);
            line.extend(share.digits());
        }
        Figure::ByReason(counts) => {
            for (reason, count) in counts.iter() {
                line.extend([",", name, "_", reason.into(), "="]);
                push_count(line, count);
            }
        }
    }
}

#[inline(always)]
fn push_count(line: &mut String, count: u64) {
    match u8::try_from(count) {
        Ok(digit @ 0..10) => line.push(char::from(b'0' + digit)),
        _ => line.push_str(itoa::Buffer::new().format(count)),
    }
}

fn flatten(fields: Fields) -> Vec<(String, String)> {
    let flat = fields.into_iter().flat_map(|(name, value)| match value {
        Reply::Integer(number) => vec![(name.to_owned(), number.to_string())],
        Reply::Bulk(text) => vec![(name.to_owned(), String::from_utf8_lossy(&text).into_owned())],
        Reply::Map(inner) => {
            flatten(inner).into_iter().map(|(own, value)| (format!("{name}_{}", own.to_lowercase()), value)).collect()
        }
        _ => Vec::new(),
    });
    flat.collect()
}
