//! A folder for each feature. None imports another: they share `services`, and `runtime` wires them together.

pub mod client_caches;
pub mod doctor;
pub mod hooks;
pub mod inspect;
pub mod losses;
pub mod manifest;
pub mod reload;
pub mod spellings;
pub mod sql;
pub mod status;
pub mod sweep;
pub mod sync;
pub mod verify;
pub mod warm;
pub mod write_behind;
pub mod write_through;
