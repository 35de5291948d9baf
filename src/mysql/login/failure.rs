//! The ways in which a login fails, by what they cost at the server.

use std::io::ErrorKind;

use mysql::DriverError;

use crate::mysql::session::io_error;

pub const ACCESS_DENIED: u16 = 1045;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// The server is down, full or out of reach. That may end at any moment, and trying costs nothing.
    Outage,
    /// The server took the connection and did not answer in time. It counts the handshake once it does.
    Silence,
    /// The server turned the account down. It does not count that, but someone has to correct something.
    Refusal,
    /// The handshake cannot be finished, as when a certificate fails. The server counts it.
    BrokenHandshake,
}

impl Failure {
    pub fn of(error: &mysql::Error, has_password: bool) -> Self {
        match error {
            mysql::Error::MySqlError(error) => match error.code {
                // MariaDB's ed25519 takes a missing password for a broken handshake.
                ACCESS_DENIED if !has_password => Self::BrokenHandshake,
                // A bad handshake, an unsupported protocol, and a demand for TLS.
                1043 | 1251 | 3159 => Self::BrokenHandshake,
                // A wrong account, password or database, and a host that is blocked or unknown.
                ACCESS_DENIED | 1044 | 1049 | 1102 | 1129 | 1130 | 1698 => Self::Refusal,
                // A missing plug-in, an expired password, and a locked account.
                1524 | 1862 | 3118 | 3955 | 4150 | 4151 => Self::Refusal,
                _ => Self::Outage,
            },
            mysql::Error::DriverError(DriverError::ConnectTimeout | DriverError::CouldNotConnect(_)) => Self::Outage,
            mysql::Error::DriverError(_) | mysql::Error::TlsError(_) => Self::BrokenHandshake,
            _ => match io_error(error).map(std::io::Error::kind) {
                Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => Self::Silence,
                // The driver reports a failure of TLS as invalid data, and reads the TLS files during the handshake.
                Some(
                    ErrorKind::InvalidData
                    | ErrorKind::NotFound
                    | ErrorKind::PermissionDenied
                    | ErrorKind::IsADirectory,
                ) => Self::BrokenHandshake,
                _ => Self::Outage,
            },
        }
    }
}
