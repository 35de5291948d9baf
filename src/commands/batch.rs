//! BATCH.

use super::ALL;
use super::ids::MOST_IDS;
use crate::base::error::{Code, Result, shown};
use crate::runtime::{Registered, Turn, calling};
use crate::services::{Call, Outcome};

const READS: [&str; 4] = ["get", "find", "query", "sql"];

pub fn batch(turn: &mut Turn, call: &Call) -> Outcome {
    let (mut rest, mut reads) = (&call.arguments[1..], Vec::new());
    while let Some(count) = rest.split_off_first() {
        let number =
            str::from_utf8(count).ok().and_then(|count| count.parse::<usize>().ok()).filter(|&count| count > 0);
        let words = number.and_then(|number| rest.split_off(..number)).ok_or_else(|| {
            let (number, count) = (reads.len() + 1, shown(count));
            Code::Err.because(format!("read {number} starts with {count}; expected a count, then that many words"))
        })?;
        if reads.len() == MOST_IDS {
            return Err(Code::Err.because(format!("a batch may have at most {MOST_IDS} reads")).into());
        }
        reads.push(words);
    }
    calling::run_reads(turn, call, reads.into_iter().map(|words| Ok((command_of(words)?, &words[1..]))))
}

fn command_of(words: &[&[u8]]) -> Result<&'static Registered> {
    let name = READS.into_iter().find(|name| words[0].eq_ignore_ascii_case(name.as_bytes()));
    let found =
        name.and_then(|name| ALL.iter().find(|(command, _)| command.name.strip_prefix("mycache.") == Some(name)));
    let registered @ (command, _) =
        found.ok_or_else(|| Code::Err.because(format!("{} is not GET, FIND, QUERY or SQL", shown(words[0]))))?;
    if words.len() < command.arity.unsigned_abs() as usize {
        return Err(Code::Err.because(format!("wrong number of arguments for '{}' command", command.name)));
    }
    Ok(registered)
}
