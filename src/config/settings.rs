//! The module's settings: their names, defaults and checks. One parser serves redis.conf, `CONFIG SET` and load
//! arguments. No message here repeats a URL, which may hold a password.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use strum::VariantNames;
use url::Url;
use wildmatch::WildMatch;

use crate::base::Shares;
use crate::base::error::shown;
use crate::schema::{Definition, FeedMode, Scope, TableName};

pub const DEFAULTS: [(&str, &str); 25] = [
    ("url", ""),
    ("password-file", ""),
    ("tls", "auto"),
    ("tls-ca", ""),
    ("tls-cert", ""),
    ("tls-key", ""),
    ("tables", "*"),
    ("catalog", ""),
    ("sql", "no"),
    ("max-shapes", "2000"),
    ("ttl", "3600"),
    ("negative-ttl", "60"),
    ("feed", "auto"),
    ("max-stale-ms", "5000"),
    ("stale-if-error-ms", "0"),
    ("timeout-ms", "1500"),
    ("pool-size", "8"),
    ("spare-connections", "24"),
    ("max-row-bytes", "4194304"),
    ("max-result-bytes", "33554432"),
    ("max-queued-writes", "100000"),
    ("verify-rate", "100"),
    ("bypass", ""),
    ("prefix", "mycache"),
    ("db", "0"),
];

pub const TEN_YEARS: u64 = 10 * 365 * 86_400;
pub const TIMEOUTS_MS: RangeInclusive<u64> = 10..=3_600_000;

#[derive(Clone, Copy, Default, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum TlsMode {
    #[default]
    Auto,
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone, Default, PartialEq)]
pub struct Address {
    pub user: String,
    pub password: Option<String>,
    pub host: String,
    pub port: u16,
    pub socket: Option<String>,
    pub database: String,
}

impl Address {
    /// Where the server is, without credentials.
    pub fn location(&self) -> String {
        self.socket.clone().unwrap_or_else(|| format!("{}:{}", self.host, self.port))
    }
}

/// How to reach MySQL.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    pub address: Option<Address>,
    pub password_file: Option<PathBuf>,
    pub tls: TlsMode,
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

/// Where entries live in Redis.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub prefix: String,
    pub db: i32,
}

#[derive(PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
enum Switch {
    Yes,
    No,
}

/// The settings that the cache's rules depend on.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Zero never expires.
    pub ttl: Duration,
    pub negative_ttl: Duration,
    pub feed: FeedMode,
    pub max_stale: Duration,
    pub stale_if_error: Duration,
    pub timeout: Duration,
    pub allows_sql: bool,
    pub max_shapes: usize,
    pub pool_size: usize,
    /// Opened beyond the pool, only while slow jobs hold its connections.
    pub spare_connections: usize,
    pub max_row_bytes: usize,
    pub max_result_bytes: usize,
    pub max_queued_writes: usize,
    /// Rows a minute.
    pub verify_rate: u32,
    /// No setting: it follows Redis's `maxmemory`.
    pub memory: Shares,
    pub bypass: Vec<WildMatch>,
}

impl Rules {
    /// MySQL counts as slow once work has waited for it longer than this.
    pub const SLOW_QUERY: Duration = Duration::from_millis(5);

    /// How long a new entry stays in Redis, before the random shortening. `None` is for good.
    pub fn lifetime(&self, own_ttl: Option<Duration>, is_watched: bool) -> Option<Duration> {
        let ttl = Some(own_ttl.unwrap_or(self.ttl)).filter(|ttl| !ttl.is_zero());
        let bound = self.max_stale + self.stale_if_error;
        if is_watched { ttl } else { Some(ttl.map_or(bound, |ttl| ttl.min(bound))) }
    }

    /// A query is bypassed with any table that it reads.
    pub fn bypasses(&self, def: &Definition) -> bool {
        if self.bypass.is_empty() {
            return false;
        }
        let is_listed = |name: &str| {
            let name = name.to_lowercase();
            self.bypass.iter().any(|pattern| pattern.matches(&name))
        };
        let is_table_listed = |name: &TableName| is_listed(&name.table) || is_listed(&name.to_string());
        match def {
            Definition::Table(table) => is_table_listed(&table.name),
            // With the dot, `*.*` also covers a query that reads no known table.
            Definition::Query(query) => {
                is_listed(&query.name)
                    || is_listed(&format!(".{}", query.name))
                    || query.dependencies.iter().any(|own| is_table_listed(&own.table))
            }
        }
    }

    pub fn most_connections(&self) -> usize {
        self.pool_size + self.spare_connections
    }

    /// The most connections that one kind of work may take.
    pub fn most_queries_at_once(&self) -> usize {
        (self.pool_size / 2).max(1)
    }

    /// How many queries one kind of work may run at once, when the oldest piece of it has `waited` this long.
    ///
    /// While MySQL is quick, two take turns and work gathers meanwhile; more would only add overhead.
    pub fn queries_at_once(&self, waited: Duration, is_pressing: bool) -> usize {
        let most = self.most_queries_at_once();
        if is_pressing || waited > Self::SLOW_QUERY { most } else { most.min(2) }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub access: Access,
    pub place: Place,
    pub rules: Rules,
    pub tables: String,
    pub catalog: Option<PathBuf>,
    texts: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        let (access, place, rules, tables, catalog, texts) = Default::default();
        let mut settings = Self { access, place, rules, tables, catalog, texts };
        for (name, value) in DEFAULTS {
            settings.set(name, value).expect("defaults are valid");
        }
        settings
    }
}

impl Settings {
    /// Reads the `name value` pairs after the module's path.
    pub fn from_load_arguments(arguments: &[&[u8]]) -> Result<Self, String> {
        let mut settings = Self::default();
        for pair in arguments.chunks(2) {
            let name = String::from_utf8_lossy(pair[0]).to_lowercase();
            let name = name.strip_prefix("mycache.").unwrap_or(&name);
            if name.contains([':', '@', '=']) {
                return Err("load arguments are pairs of a name and a value, as in: url mysql://user@host/db".into());
            }
            if name == "password" {
                return Err(PASSWORD_IN_ARGUMENTS.into());
            }
            settings.set_bytes(name, pair.get(1).ok_or_else(|| format!("setting {} has no value", shown(name)))?)?;
            if settings.access.address.as_ref().is_some_and(|address| address.password.is_some()) {
                return Err(PASSWORD_IN_ARGUMENTS.into());
            }
        }
        Ok(settings)
    }

    /// The value as it was given.
    pub fn text(&self, name: &str) -> &str {
        self.texts.get(name).map_or("", String::as_str)
    }

    pub fn set_bytes(&mut self, name: &str, value: &[u8]) -> Result<(), String> {
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
        self.set(name, text.ok_or_else(|| format!("setting {} must be UTF-8 text", shown(name)))?)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        if !DEFAULTS.iter().any(|(known, _)| *known == name) {
            return Err(format!("unknown setting {}", shown(name)));
        }
        self.parse(name, value).map_err(|problem| format!("mycache.{name} {problem}"))?;
        self.texts.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    fn parse(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (access, rules) = (&mut self.access, &mut self.rules);
        match name {
            "url" => access.address = (!value.is_empty()).then(|| address(value)).transpose()?,
            "password-file" => access.password_file = file(value)?,
            "tls" => access.tls = choice(value)?,
            "tls-ca" => access.tls_ca = file(value)?,
            "tls-cert" => access.tls_cert = file(value)?,
            "tls-key" => access.tls_key = file(value)?,
            "tables" => self.tables = value.to_owned(),
            "catalog" => self.catalog = file(value)?,
            "sql" => rules.allows_sql = choice::<Switch>(value)? == Switch::Yes,
            "max-shapes" => rules.max_shapes = number(value, 1..=10_000)? as usize,
            "ttl" => rules.ttl = Duration::from_secs(number(value, 0..=TEN_YEARS)?),
            "negative-ttl" => rules.negative_ttl = Duration::from_secs(number(value, 0..=TEN_YEARS)?),
            "feed" => rules.feed = choice(value)?,
            "max-stale-ms" => rules.max_stale = Duration::from_millis(number(value, 10..=TEN_YEARS * 1000)?),
            "stale-if-error-ms" => rules.stale_if_error = Duration::from_millis(number(value, 0..=TEN_YEARS * 1000)?),
            "timeout-ms" => rules.timeout = Duration::from_millis(number(value, TIMEOUTS_MS)?),
            "pool-size" => rules.pool_size = number(value, 1..=256)? as usize,
            "spare-connections" => rules.spare_connections = number(value, 0..=1024)? as usize,
            "max-row-bytes" => rules.max_row_bytes = number(value, 0..=512 << 20)? as usize,
            "max-result-bytes" => rules.max_result_bytes = number(value, 1..=512 << 20)? as usize,
            "max-queued-writes" => rules.max_queued_writes = number(value, 1..=10_000_000)? as usize,
            "verify-rate" => rules.verify_rate = number(value, 0..=10_000)? as u32,
            "bypass" => {
                rules.bypass = Scope::patterns(value).map(|pattern| WildMatch::new(&pattern.to_lowercase())).collect()
            }
            "prefix" => self.place.prefix = prefix(value)?,
            "db" => self.place.db = number(value, 0..=i32::MAX as u64)? as i32,
            _ => unreachable!("{name} has a default but no parser"),
        }
        Ok(())
    }
}

const PASSWORD_IN_ARGUMENTS: &str = "Redis shows load arguments to every client, so they must not hold a password: \
    use password-file, or set mycache.url in redis.conf";

fn number(value: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end()))
}

pub fn choice<T: FromStr + VariantNames>(value: &str) -> Result<T, String> {
    value.replace('-', "_").parse().map_err(|_| format!("must be one of: {}", T::VARIANTS.join(", ")))
}

fn file(value: &str) -> Result<Option<PathBuf>, String> {
    if value.is_empty() {
        return Ok(None);
    }
    // The value is not repeated: it may be a password given in place of a path.
    match std::fs::metadata(value) {
        Ok(metadata) if metadata.is_file() => Ok(Some(value.into())),
        Ok(_) => Err("must name a regular file".into()),
        Err(error) => Err(format!("must name a readable file: {error}")),
    }
}

fn prefix(value: &str) -> Result<String, String> {
    if value.is_empty() || value.len() > 128 || value.contains(|c: char| matches!(c, '{' | '}') || c.is_control()) {
        return Err("must be 1 to 128 bytes, without braces or control characters".into());
    }
    Ok(value.to_owned())
}

fn address(value: &str) -> Result<Address, String> {
    let expected = |problem: &str| {
        format!(
            "{problem}; expected mysql://user[:password]@host[:port]/database[?socket=path], \
             with special characters percent-encoded"
        )
    };
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let url = Url::parse(value).map_err(|error| expected(&format!("is not a URL ({error})")))?;
    if !matches!(url.scheme(), "mysql" | "mariadb") {
        return Err(expected("has the wrong scheme"));
    }
    // An unencoded '/', '?' or '#' in a password moves the rest of it into parts that are shown.
    let database = url.path().trim_start_matches('/');
    if database.is_empty() || database.contains(['/', '@']) || url.fragment().is_some() {
        return Err(expected("must end in a database name"));
    }
    if url.username().is_empty() {
        return Err(expected("names no user"));
    }
    let host = decode(url.host_str().unwrap_or_default());
    let mut socket = host.starts_with('/').then(|| host.clone());
    for (name, path) in url.query_pairs() {
        if name != "socket" {
            return Err(expected("has an option other than socket"));
        }
        socket = Some(path.into_owned());
    }
    Ok(Address {
        user: decode(url.username()),
        password: url.password().map(decode),
        host,
        port: url.port().unwrap_or(3306),
        socket,
        database: decode(database),
    })
}
