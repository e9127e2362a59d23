//! The log of a batch or an import: what became of each row, and what was committed. It holds no values.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    audit::private_file,
    failure::{Failure, Result},
    state::random_hex,
};

const PREFIX: &str = "sqldock-batch-";
const ENDING: &str = ".jsonl";
/// How every log starts. Only a file that does is ever removed.
const MARK: &str = "{\"sqldock_batch_log\":1";
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct BatchLog {
    pub path: PathBuf,
    file: BufWriter<File>,
}

fn failed(error: &io::Error) -> Failure {
    Failure::host(format!("the batch log cannot be written: {error}")).hint("the operator can set DB_LOG_DIR")
}

impl BatchLog {
    pub fn create(folder: Option<&Path>, tool: &str, connection: &str) -> Result<Self> {
        let folder = folder.ok_or_else(|| failed(&io::Error::other("there is no home folder")))?;
        remove_old_logs(folder);
        let started = jiff::Timestamp::now();
        let path =
            folder.join(format!("{PREFIX}{}-{}{ENDING}", started.strftime("%Y%m%dT%H%M%SZ"), random_hex(4)?));
        let file =
            fs::create_dir_all(folder).and_then(|()| private_file().write(true).create_new(true).open(&path));
        let mut log = Self { file: BufWriter::new(file.map_err(|error| failed(&error))?), path };
        log.record(&json!({"sqldock_batch_log": 1, "started": started.to_string(), "tool": tool, "connection": connection}), true)?;
        Ok(log)
    }

    /// With `at_once`, the line is in the file when this returns, so it outlives the process.
    pub fn record(&mut self, line: &Value, at_once: bool) -> Result<()> {
        writeln!(self.file, "{line}")
            .and_then(|()| if at_once { self.file.flush() } else { Ok(()) })
            .map_err(|error| failed(&error))
    }
}

pub fn remove_old_logs(folder: &Path) {
    let is_old_log = |entry: &fs::DirEntry| {
        let (name, about) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        let is_old = name.starts_with(PREFIX)
            && name.ends_with(ENDING)
            && about.is_file()
            && about.modified().ok()?.elapsed().ok()? > KEPT;
        let mut start = [0; MARK.len()];
        Some(
            is_old
                && File::open(entry.path()).ok()?.read_exact(&mut start).is_ok()
                && start == MARK.as_bytes(),
        )
    };
    for entry in
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| is_old_log(entry) == Some(true))
    {
        if let Err(error) = fs::remove_file(entry.path()) {
            tracing::warn!("cannot remove {}: {error}", entry.path().display());
        }
    }
}
