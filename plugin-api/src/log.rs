//! A library cannot see the host's logger, so its lines go through a callback.

use std::sync::OnceLock;

use abi_stable::std_types::RStr;

pub(crate) static CALLBACK: OnceLock<extern "C" fn(u8, RStr<'_>)> = OnceLock::new();

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The operator should look.
    Warn = 1,
    /// Worth knowing.
    Info = 2,
    /// Helps to find a fault.
    Debug = 3,
}

/// Writes a line to the host's log. It must hold no secret, SQL or data.
pub fn log(level: Level, message: &str) {
    if let Some(callback) = CALLBACK.get() {
        callback(level as u8, message.into());
    }
}
