//! What a login is made of: the settings, and the files that they name as those are now.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use mysql::consts::CapabilityFlags;
use mysql::{Conn, OptsBuilder, SslOpts};
use r2d2::ManageConnection;
use r2d2_mysql::MySqlConnectionManager;

use crate::base::error::{Code, Result};
use crate::config::{Access, Address, TlsMode};
use crate::mysql::tls;

/// A binlog event can be larger than the server's own `max_allowed_packet`.
const LARGEST_PACKET: usize = 1 << 30;
/// Sockets wait this much longer than statements, so that a slow server gets to report its own timeout.
const SOCKET_GRACE: Duration = Duration::from_millis(500);

pub struct Request<'a> {
    address: &'a Address,
    password: Option<String>,
    mode: TlsMode,
    tls: Option<SslOpts>,
    digest: u64,
}

impl<'a> Request<'a> {
    /// Made for each connection, so that a rotated password or certificate needs no restart.
    pub fn read(access: &Access, address: &'a Address) -> Result<Self> {
        let (password, mode) = (password(access, address)?, tls::mode(access, address));
        let tls = tls::options(access, mode)?;
        let mut hasher = DefaultHasher::new();
        (&address.user, &address.database, &password, mode as u8, &tls).hash(&mut hasher);
        if let Some(tls) = &tls {
            for path in [tls.root_cert_path(), access.tls_cert.as_deref(), access.tls_key.as_deref()] {
                path.and_then(|path| std::fs::read(path).ok()).hash(&mut hasher);
            }
        }
        Ok(Self { address, password, mode, tls, digest: hasher.finish() })
    }

    /// Changes when a setting or a file is corrected.
    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    pub(super) fn has_password(&self) -> bool {
        self.password.as_ref().is_some_and(|password| !password.is_empty())
    }

    pub(super) fn is_tls_optional(&self) -> bool {
        self.mode == TlsMode::Preferred
    }

    pub(super) fn send(&self, timeout: Duration) -> mysql::Result<Conn> {
        self.send_with(self.tls.clone(), timeout)
    }

    pub(super) fn send_without_tls(&self, timeout: Duration) -> mysql::Result<Conn> {
        self.send_with(None, timeout)
    }

    fn send_with(&self, tls: Option<SslOpts>, timeout: Duration) -> mysql::Result<Conn> {
        let options = OptsBuilder::new()
            .ip_or_hostname(self.address.socket.is_none().then_some(&self.address.host))
            .tcp_port(self.address.port)
            .socket(self.address.socket.as_ref())
            .prefer_socket(false)
            .additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS)
            .user(Some(&self.address.user))
            .pass(self.password.as_ref())
            .db_name(Some(&self.address.database))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .tcp_connect_timeout(Some(timeout))
            .read_timeout(Some(timeout + SOCKET_GRACE))
            .write_timeout(Some(timeout + SOCKET_GRACE))
            .ssl_opts(tls);
        MySqlConnectionManager::new(options).connect()
    }
}

fn password(access: &Access, address: &Address) -> Result<Option<String>> {
    let Some(path) = &access.password_file else { return Ok(address.password.clone()) };
    let text = std::fs::read_to_string(path)
        .map_err(|error| Code::MysqlDown.because(format!("cannot read mycache.password-file: {error}")))?;
    Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}
