//! Sends the `log` crate's records and panic messages to the Redis log, from any thread.

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::server::context;
use super::string::c_line;

struct RedisLog;

pub fn install() {
    // Fails only if the logger is already set.
    let _ = log::set_logger(&RedisLog);
    log::set_max_level(LevelFilter::Info);
    std::panic::set_hook(Box::new(|panic| log::error!("internal error, please report it: {panic}")));
}

impl Log for RedisLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let level = if record.level() <= Level::Warn { c"warning" } else { c"notice" };
            let line = c_line(&record.args().to_string());
            // SAFETY: logging needs no lock. The text is an argument, never the format.
            unsafe { api!(RedisModule_Log(context(), level.as_ptr(), c"%s".as_ptr(), line.as_ptr())) }
        }
    }

    fn flush(&self) {}
}
