//! What the statements that clients send to `MYCACHE.SQL` have in common, apart from their values.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::sql::Quoting;

/// Only its id is saved and compared. A shape that has been read back has no text, and cannot be loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// A digest of the rest. A client that could find two shapes with one id would get another's results.
    id: Arc<str>,
    /// A statement with `?` for each value or list of them.
    #[serde(skip)]
    text: Arc<str>,
    /// How its quotes were read.
    #[serde(skip)]
    quoting: Quoting,
}

impl Shape {
    pub fn new(text: &str, quoting: Quoting) -> Self {
        let flags = [quoting.ansi_quotes, quoting.no_backslash_escapes].map(u8::from);
        let digest = Sha256::new().chain_update(flags).chain_update(text).finalize();
        Self { id: hex::encode(&digest[..16]).into(), text: text.into(), quoting }
    }

    /// An equal shape that takes little memory.
    pub fn without_text(&self) -> Self {
        Self { text: Arc::default(), ..self.clone() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn quoting(&self) -> Quoting {
        self.quoting
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Shape {}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl PartialOrd for Shape {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Shape {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}
