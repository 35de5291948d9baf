//! Asks Sentinel, a cluster or a replica where the primaries are.

use std::ops::RangeInclusive;
use std::time::Duration;

use redis::{Client, Connection, ConnectionAddr, FromRedisValue, Value};

use crate::config::Config;

/// Nobody waits this long for the search itself.
const TIMEOUT: Duration = Duration::from_secs(1);

pub type Address = (String, u16);

#[derive(Clone, Default, PartialEq)]
pub struct Found {
    /// Empty if the server in the config file is the one primary.
    primaries: Vec<Address>,
    /// A cluster's slots, each with an index into `primaries`.
    pub slots: Vec<(RangeInclusive<u16>, usize)>,
    /// A cluster's replicas, which can be asked when their primaries are gone.
    replicas: Vec<Address>,
}

impl Found {
    pub fn is_alone(&self) -> bool {
        self.primaries.is_empty()
    }

    pub fn addresses(&self) -> Vec<Option<Address>> {
        if self.is_alone() { vec![None] } else { self.primaries.iter().cloned().map(Some).collect() }
    }

    fn one(primary: Option<Address>) -> Self {
        Self { primaries: primary.into_iter().collect(), ..Self::default() }
    }
}

fn connect(client: &Client) -> Option<Connection> {
    let connection = client.get_connection_with_timeout(TIMEOUT).ok()?;
    connection.set_read_timeout(Some(TIMEOUT)).ok().map(|()| connection)
}

/// `None` if nobody answers.
pub fn find(config: &Config, index: usize, known: &Found) -> Option<Found> {
    let Some(name) = config.sentinel_master.as_ref().filter(|_| index == 0) else {
        let mut candidates = known.primaries.iter().chain(&known.replicas).map(Some).chain([None]);
        return candidates.find_map(|address| ask_node(config, index, address));
    };
    let named: Address = config.sentinel_clients().ok()?.iter().find_map(|sentinel| {
        redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name).query(&mut connect(sentinel)?).ok()
    })?;
    // Sentinel does not hear of a FAILOVER command for some time.
    Some(ask_node(config, index, Some(&named)).unwrap_or_else(|| Found::one(Some(named))))
}

fn ask_node(config: &Config, index: usize, address: Option<&Address>) -> Option<Found> {
    let client = config.client(index, address).ok()?;
    let mut connection = connect(&client)?;
    let mut ask = |words: &[&str]| match redis::cmd(words[0]).arg(&words[1..]).query::<Vec<Value>>(&mut connection) {
        // The account need not have these commands.
        Err(error) if error.code().is_some_and(|code| matches!(code, "ERR" | "NOPERM")) => Some(Vec::new()),
        reply => reply.ok(),
    };
    let own_host = match client.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "localhost",
    };
    let ranges = if config.sentinel_master.is_some() && index == 0 { Vec::new() } else { ask(&["CLUSTER", "SLOTS"])? };
    if !ranges.is_empty() {
        return cluster(&ranges, own_host);
    }
    Some(Found::one(match &ask(&["ROLE"])?[..] {
        [Value::BulkString(role), primary @ ..] if role == b"slave" => Some(node(primary, own_host)?),
        _ => address.cloned(),
    }))
}

/// Starts with a host and a port. A node that does not know its own host leaves it empty.
fn node(fields: &[Value], own_host: &str) -> Option<Address> {
    let host = String::from_redis_value_ref(fields.first()?).ok().filter(|host| !host.is_empty());
    Some((host.unwrap_or_else(|| own_host.into()), u16::from_redis_value_ref(fields.get(1)?).ok()?))
}

fn cluster(ranges: &[Value], own_host: &str) -> Option<Found> {
    let mut found = Found::default();
    for range in ranges {
        let [Value::Int(first), Value::Int(last), nodes @ ..] = range.as_sequence()? else { return None };
        let mut nodes = nodes.iter().filter_map(|own| node(own.as_sequence()?, own_host));
        let primary = nodes.next()?;
        let index = found.primaries.iter().position(|own| *own == primary).unwrap_or_else(|| {
            found.primaries.push(primary);
            found.replicas.extend(nodes);
            found.primaries.len() - 1
        });
        found.slots.push((*first as u16..=*last as u16, index));
    }
    Some(found)
}
