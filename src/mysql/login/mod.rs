//! Logging in to MySQL without getting this host blocked.
//!
//! The server counts, for each host, the handshakes that a client leaves unfinished. At `max_connect_errors`, 100 by
//! default, it refuses every account from that host. Only a successful login resets the count; time does not. So every
//! connection is opened through one `Gate`, which limits the attempts between one successful login and the next.

mod backoff;
mod failure;
mod gate;
mod request;

pub use gate::Gate;
pub(super) use request::Request;
