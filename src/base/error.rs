//! The errors that clients see: a stable code, then the cause in words.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Code {
    Err,
    NoTable,
    NoColumn,
    NoQuery,
    BadId,
    NoPerm,
    ReadOnly,
    WouldBlock,
    MysqlDown,
    MysqlTimeout,
    Overloaded,
    TryAgain,
    Loading,
    CrossSlot,
    Moved,
    ClusterDown,
    NoReplicas,
    Misconf,
    MysqlErr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// MySQL's own error number, when the server sent one.
    pub number: Option<u16>,
    /// Whether the message names a line of the catalog.
    pub is_in_catalog: bool,
}

/// The number that MySQL's own client has for running out of memory.
const UNREAD: u16 = 2008;

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), number: None, is_in_catalog: false }
    }
}

impl Error {
    pub fn internal() -> Self {
        Code::Err.because("internal error in mycache; the Redis log has the details")
    }

    /// For rows that a job had no memory for. Whoever sent the job asks for them again, so no client sees this.
    pub fn unread() -> Self {
        // As an outage, it has the connection replaced if it ends the whole job.
        Self { number: Some(UNREAD), ..Code::MysqlTimeout.because("the rows were too large for one read") }
    }

    pub fn is_unread(&self) -> bool {
        self.number == Some(UNREAD)
    }

    /// For a write that may or may not have been committed.
    pub fn of_unknown_outcome(self) -> Self {
        let message = format!("the outcome of the write is unknown, and it will not be repeated: {}", self.message);
        Self { message, ..self }
    }

    /// Whether MySQL could not be reached in time, as opposed to having refused.
    pub fn is_outage(&self) -> bool {
        matches!(self.code, Code::MysqlDown | Code::MysqlTimeout)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}

/// Turns MySQL's refusal into `None`, and leaves an outage an error.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !error.is_outage() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A client's bytes as they appear in a message: quoted and cut short.
pub fn shown(bytes: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 128;
    let bytes = bytes.as_ref();
    let cut = if bytes.len() > LONGEST { "..." } else { "" };
    format!("'{}{cut}'", String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
}

/// Escapes control characters, so that the text cannot end a protocol line, a log line or a C string.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}
