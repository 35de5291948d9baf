//! The config file. Its problems are shown to SQL accounts, so no message quotes a URL or a line of it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::{Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, TlsCertificates};
use serde::Deserialize;

use crate::discovery::Address;

pub const DEFAULT_PATH: &str = "/etc/mysql/mycache.toml";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub servers: Vec<String>,
    sentinels: Vec<String>,
    pub sentinel_master: Option<String>,
    pub key_prefixes: Vec<String>,
    pub bulk_rows: u64,
    timeout_ms: u64,
    tls_ca: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        let (servers, sentinels, sentinel_master, key_prefixes, tls_ca, tls_cert, tls_key) = Default::default();
        Self {
            servers,
            sentinels,
            sentinel_master,
            key_prefixes,
            bulk_rows: 10_000,
            timeout_ms: 100,
            tls_ca,
            tls_cert,
            tls_key,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let config: Self = toml::from_str(&text).map_err(|error| {
            let line =
                1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
            // A message about a wrong type quotes the value.
            let message = error.message().split_once('"').map_or(error.message().to_owned(), |(before, rest)| {
                before.to_owned() + "..." + rest.rsplit_once('"').map_or("", |(_, after)| after)
            });
            format!("line {line}: {message}")
        })?;
        if config.servers.is_empty() {
            return Err("servers lists no Redis".into());
        }
        if !(1..=60_000).contains(&config.timeout_ms) {
            return Err("timeout_ms must be from 1 to 60000".into());
        }
        if config.sentinels.is_empty() != config.sentinel_master.is_none() {
            return Err("sentinels and sentinel_master must be set together".into());
        }
        config.sentinel_clients()?;
        Ok(config)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// For an item of `servers`, or with its credentials for another address.
    pub fn client(&self, index: usize, address: Option<&Address>) -> Result<Client, String> {
        self.client_for(&self.servers[index], &format!("server {}", index + 1), address)
    }

    pub fn sentinel_clients(&self) -> Result<Vec<Client>, String> {
        self.sentinels
            .iter()
            .zip(1..)
            .map(|(url, number)| self.client_for(url, &format!("sentinel {number}"), None))
            .collect()
    }

    fn client_for(&self, url: &str, what: &str, address: Option<&Address>) -> Result<Client, String> {
        let invalid = |_| format!("{what} is not a redis://, rediss:// or redis+unix:// URL");
        let mut info = url.into_connection_info().map_err(invalid)?;
        if let Some((new_host, new_port)) = address.cloned() {
            let mut moved = info.addr().clone();
            match &mut moved {
                ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (new_host, new_port),
                plain => *plain = ConnectionAddr::Tcp(new_host, new_port),
            }
            info = info.set_addr(moved);
        }
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let info = info
            .set_redis_settings(settings)
            .set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Client::open(info).map_err(invalid);
        }
        let read = |name, path: &Option<PathBuf>| {
            path.as_ref().map(std::fs::read).transpose().map_err(|error| format!("{name}: {error}"))
        };
        let client_tls = match (read("tls_cert", &self.tls_cert)?, read("tls_key", &self.tls_key)?) {
            (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
            (None, None) => None,
            _ => return Err("tls_cert and tls_key must be set together".into()),
        };
        let certificates = TlsCertificates { client_tls, root_cert: read("tls_ca", &self.tls_ca)? };
        Client::build_with_tls(info, certificates).map_err(|error| format!("the TLS files are not usable: {error}"))
    }
}
