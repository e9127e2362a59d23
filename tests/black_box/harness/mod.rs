//! What the tests share.

mod client;
mod engine;
mod proxy;
mod web;

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use client::{Client, Reply};
pub use engine::{Db, Engine};
pub use proxy::Proxy;
pub use serde_json::{Value, json};
pub use tempfile::{TempDir, tempdir};
pub use web::{Answer, Site, Web, encoded, fetch, free_port, mock, mock_with_status};

/// Makes a module of tests from a function that takes an engine: for those named, or for all that have keys and
/// triggers. Any test that needs neither adds BigQuery.
macro_rules! on_engines {
    ($test:ident) => { on_engines!($test: sqlite postgres mysql mariadb); };
($test:ident + bigquery) => { on_engines!($test: sqlite postgres mysql mariadb bigquery); };
    ($test:ident: $($engine:ident)+) => { mod $test { $(on_engines!(@one $test $engine);)+ } };
    (@one $test:ident sqlite) => {
        #[test]
        fn sqlite() { super::$test(crate::harness::Engine::Sqlite) }
    };
    (@one $test:ident $server:ident) => {
        #[test]
        #[ignore = "needs a server; tests/run starts one"]
        fn $server() { super::$test(crate::harness::Engine::named(stringify!($server))) }
    };
}

/// Asserts that a text holds each of some parts.
macro_rules! assert_has {
    ($text:expr, $($part:expr),+) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$part.to_string()), "`{}` is not in:\n{text}", $part);)+
    }};
}

/// Asserts that a text holds none of some parts.
macro_rules! assert_lacks {
    ($text:expr, $($part:expr),+) => {{
        let text = $text.to_string();
        $(assert!(!text.contains(&$part.to_string()), "`{}` is in:\n{text}", $part);)+
    }};
}

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_sqldock");

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A folder beside the program: `deps` has the real drivers, and `examples` those that misbehave.
pub fn built(folder: &str) -> PathBuf {
    Path::new(PROGRAM).with_file_name(folder)
}

pub fn library(name: &str) -> String {
    format!("{}sqldock_{name}{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX)
}

/// A command with a clean environment, in a time zone that no server has.
pub fn clean(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("TZ", "Asia/Kolkata");
    command
        .env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("home"))
        .env("SQLDOCK_PLUGIN_PATH", built("deps"));
    // Google's library would otherwise look for the real metadata server.
    static NO_METADATA: LazyLock<String> = LazyLock::new(|| mock(|_, _| json!({})));
    command.env("GCE_METADATA_HOST", NO_METADATA.trim_start_matches("http://"));
    command
}

pub fn sqldock() -> Command {
    clean(PROGRAM)
}

/// A finished command.
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    let Output { status, stdout, stderr } = command.output().unwrap();
    Ran {
        status: status.code().unwrap(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

/// Waits until `condition` holds, and fails if that takes ten seconds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(10), "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
