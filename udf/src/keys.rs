//! `redis_hset`, `redis_set`, `redis_get` and `redis_del`: plain Redis calls on the user's own keys.

use redis::{Pipeline, Value};

use crate::links;
use crate::round::{Replies, Round, is_success};
use crate::{Arguments, Misuse, Outcome, required};

/// Refused even where no module has said that it uses this prefix.
const DEFAULT_MODULE_PREFIX: &[u8] = b"mycache:";

pub fn hset(arguments: &Arguments) -> Outcome {
    write(arguments, |key, pipeline| {
        let mut stored = Vec::new();
        for pair in arguments[1..].chunks_exact(2) {
            let field = pair[0].ok_or("a field's name must not be NULL")?;
            match pair[1] {
                Some(value) => stored.extend([field, value]),
                None => _ = pipeline.cmd("HDEL").arg(key).arg(field),
            }
        }
        if !stored.is_empty() {
            pipeline.cmd("HSET").arg(key).arg(stored);
        }
        Ok(())
    })
}

pub fn set(arguments: &Arguments) -> Outcome {
    let Some(value) = arguments[1] else { return del(arguments) };
    write(arguments, |key, pipeline| {
        pipeline.cmd("SET").arg(key).arg(value);
        if let Some(seconds) = arguments.get(2).copied().flatten() {
            let seconds = str::from_utf8(seconds).ok().and_then(|seconds| seconds.parse::<u32>().ok());
            pipeline
                .arg("EX")
                .arg(seconds.filter(|&seconds| seconds > 0).ok_or("seconds must be a whole number above 0")?);
        }
        Ok(())
    })
}

pub fn del(arguments: &Arguments) -> Outcome {
    write(arguments, |key, pipeline| {
        pipeline.cmd("DEL").arg(key);
        Ok(())
    })
}

pub fn get(arguments: &Arguments) -> Result<Option<Vec<u8>>, Misuse> {
    let answers = call(arguments, 1, |key, pipeline| {
        pipeline.cmd("GET").arg(key);
        Ok(())
    })?;
    let reply = answers.into_iter().flatten().flatten().last();
    Ok(if let Some(Value::BulkString(value)) = reply { Some(value) } else { None })
}

fn write(arguments: &Arguments, build: impl FnOnce(&[u8], &mut Pipeline) -> Result<(), Misuse>) -> Outcome {
    Ok(call(arguments, usize::MAX, build)?.iter().all(is_success))
}

/// Checks the key in the first argument, and gives the replies of the first `servers` servers.
fn call(
    arguments: &Arguments,
    servers: usize,
    build: impl FnOnce(&[u8], &mut Pipeline) -> Result<(), Misuse>,
) -> Result<Vec<Replies>, Misuse> {
    let (key, links) = (required(&arguments[..1], "the key")?[0], links::current());
    let shown = || String::from_utf8_lossy(&key[..key.len().min(100)]);
    if !links.config.key_prefixes.iter().any(|prefix| key.starts_with(prefix.as_bytes())) {
        let cause = links.problem.as_ref().map_or(String::new(), |problem| format!(" ({problem})"));
        return Err(format!("key '{}' is outside key_prefixes in the plug-in's config file{cause}", shown()));
    }
    let mut pipeline = redis::pipe();
    build(key, &mut pipeline)?;
    // A module's prefix can change while a connection is open. Only a key of this shape can be the module's.
    if key.windows(2).any(|pair| pair == b":{" || pair == b":@") {
        links.report(|_| {});
    }
    // Connected first, because that is when each server names its module's prefix.
    let round = Round::new(&links);
    let routes = round.route(key, servers);
    if key.starts_with(DEFAULT_MODULE_PREFIX) || routes.iter().any(|(_, link)| link.is_module_key(key)) {
        return Err(format!("key '{}' is the module's own, which key_prefixes cannot allow", shown()));
    }
    Ok(round.run(&routes, key, &pipeline))
}
