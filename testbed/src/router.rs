//! A client of several nodes, which follows redirects and reconnects as a cluster client would.

use std::collections::HashMap;

use redis::Value;

use crate::Client;

#[derive(Default)]
pub struct Router(HashMap<u16, Client>);

impl Router {
    /// Runs `line` on the node at `port` or where that sends it, with `before` and `after` on the same connection.
    /// Gives the replies to `line` and to `after`. A broken connection is the error `CLOSED`.
    pub fn run(&mut self, mut port: u16, before: &[&str], line: &str, after: &[&str]) -> Result<Vec<Value>, String> {
        let mut is_asking = false;
        for _ in 0..8 {
            let asking = is_asking.then_some("ASKING");
            let lines: Vec<&str> =
                before.iter().copied().chain(asking).chain([line]).chain(after.iter().copied()).collect();
            let error = match self.run_on(port, &lines) {
                Ok(mut replies) => return Ok(replies.split_off(lines.len() - 1 - after.len())),
                Err(error) => error,
            };
            match error.split(' ').collect::<Vec<_>>()[..] {
                [code @ ("MOVED" | "ASK"), _, address] => {
                    (port, is_asking) = (address.rsplit(':').next().unwrap().parse().unwrap(), code == "ASK");
                }
                _ => return Err(error),
            }
        }
        Err("TRYAGAIN the nodes do not agree yet".into())
    }

    fn run_on(&mut self, port: u16, lines: &[&str]) -> Result<Vec<Value>, String> {
        let mut client =
            self.0.remove(&port).map_or_else(|| Client::try_connect(port, ""), Ok).map_err(|_| "CLOSED")?;
        let replies: Result<Vec<Value>, String> = lines.iter().map(|line| client.try_run(line)).collect();
        let is_refusal =
            |error: &String| error.split(' ').next().unwrap().bytes().all(|byte| byte.is_ascii_uppercase());
        if replies.as_ref().is_err_and(|error| !is_refusal(error)) {
            return Err("CLOSED".into());
        }
        self.0.insert(port, client);
        replies
    }

    /// Whether a failover, a reshard or an outage accounts for the error.
    pub fn is_passing(error: &str) -> bool {
        let codes =
            ["CLOSED", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "UNBLOCKED", "READONLY", "MYSQLDOWN", "MYSQLTIMEOUT"];
        codes.iter().any(|code| error.starts_with(code))
    }

    /// Tries until the error has passed.
    #[track_caller]
    pub fn insist(&mut self, port: u16, before: &[&str], line: &str) -> Value {
        let reply = crate::eventually(line, || {
            Some(self.run(port, before, line, &[]))
                .filter(|own| !own.as_ref().is_err_and(|error| Self::is_passing(error)))
        });
        reply.unwrap_or_else(|error| panic!("{line}: {error}")).remove(0)
    }
}
