//! A password that is kept outside the settings, and fetched again for each new connection.

use std::{path::PathBuf, process::Stdio, time::Duration};

use crate::config::read_text;

const COMMAND_LIMIT: Duration = Duration::from_secs(30);

pub enum Secret {
    /// A variable's name, and its value if it is set.
    Variable(String, Option<String>),
    File(PathBuf),
    /// A program and its arguments, and the folder to run it in.
    Command(Vec<String>, PathBuf),
}

impl Secret {
    /// No error holds anything that was read.
    pub fn fetch(&self) -> Result<String, String> {
        let text = match self {
            Self::Variable(name, value) => value
                .clone()
                .ok_or_else(|| format!("the variable {name}, which should hold the password, is not set"))?,
            Self::File(path) => read_text(path)?,
            Self::Command(words, folder) => {
                output_of(words, folder).map_err(|why| format!("`password_command` {why}"))?
            }
        };
        // Password managers put other facts on further lines.
        text.split(['\r', '\n'])
            .next()
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .ok_or_else(|| "the password that was fetched is empty".into())
    }
}

fn output_of(words: &[String], folder: &std::path::Path) -> Result<String, String> {
    let (program, arguments) = words.split_first().ok_or("is empty")?;
    let mut command = tokio::process::Command::new(program);
    // Standard input is the MCP client's, and standard error may be a log.
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    if !folder.as_os_str().is_empty() {
        command.current_dir(folder);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let output = runtime.and_then(|runtime| {
        runtime.block_on(async {
            tokio::time::timeout(COMMAND_LIMIT, command.spawn()?.wait_with_output()).await?
        })
    });
    match output.map_err(|error| format!("did not run to its end: {error}"))? {
        output if output.status.success() => {
            String::from_utf8(output.stdout).map_err(|_| "printed no UTF-8".into())
        }
        output => Err(format!("ended with {}; run it yourself to see why", output.status)),
    }
}
