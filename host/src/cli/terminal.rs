//! `sqldock query` and `sqldock call`: one tool call from a terminal.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Map, Value};
use tabwriter::TabWriter;
use tokio::sync::watch;

use super::{Result, Start, interrupted};
use crate::{
    call::Progress,
    config::{Format, ToolSet},
    service::{Request, Service},
    workers,
};

/// The argument itself or, for `-`, standard input.
fn text_of(argument: &str) -> Result<String> {
    match argument {
        "-" => std::io::read_to_string(std::io::stdin())
            .map_err(|error| format!("cannot read standard input: {error}")),
        text => Ok(text.to_owned()),
    }
}

pub fn query(
    start: &Start,
    sql: &str,
    connection: Option<String>,
    params: Option<String>,
    databases: Vec<String>,
) -> Result<ExitCode> {
    let arguments = [("sql", Some(text_of(sql)?)), ("connection", connection), ("params", params)];
    run(
        start,
        "sql_query".into(),
        arguments.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect(),
        databases,
    )
}

pub fn call(
    start: &Start,
    tool: String,
    json: Option<String>,
    mut databases: Vec<String>,
) -> Result<ExitCode> {
    let arguments = match json {
        Some(json) if json == "-" || json.trim_start().starts_with(['{', '[']) => {
            serde_json::from_str(&text_of(&json)?)
                .map_err(|error| format!("the arguments are not a JSON object: {error}"))?
        }
        // A tool without arguments may be followed by a database at once.
        database => {
            databases.splice(..0, database);
            Map::new()
        }
    };
    run(start, tool, arguments, databases)
}

fn run(
    start: &Start,
    tool: String,
    arguments: Map<String, Value>,
    databases: Vec<String>,
) -> Result<ExitCode> {
    start.warn_of_drivers();
    let service = Service::new(start.config(databases)?)?;
    let aligned =
        start.stdout.is_terminal() && service.format == Format::Tsv && service.tool_set == ToolSet::Native;
    let called = workers::run(async move {
        let (sender, progress) = watch::channel(Progress::default());
        let request = Request {
            principal: "terminal".into(),
            tool,
            arguments,
            progress: Some(sender),
            ..Request::default()
        };
        let result = tokio::select! {
        result = service.call(request, interrupted()) => result,
        never = show(progress) => never,
        };
        service.close_idle(true).await;
        service.worded(result)
    });
    start.finish(
        called.map_err(|error| error.to_string())?.map(|text| if aligned { align(text) } else { text }),
    )
}

/// Draws a bar for work that takes a while, if standard error is a terminal. It never completes.
async fn show<T>(mut progress: watch::Receiver<Progress>) -> T {
    tokio::time::sleep(Duration::from_millis(300)).await;
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    while progress.changed().await.is_ok() {
        let Progress { done, total } = *progress.borrow_and_update();
        let template = if total.is_some() {
            "{wide_bar} {percent}%, {eta} left"
        } else {
            "{human_pos} rows in {elapsed}"
        };
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        total.inspect(|total| bar.set_length(*total));
        bar.set_position(done);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bar.finish_and_clear();
    std::future::pending().await
}

/// No cell holds a raw tab, so every tab is between columns.
fn align(text: String) -> String {
    let mut table = TabWriter::new(Vec::new());
    table
        .write_all(text.as_bytes())
        .ok()
        .and_then(|()| String::from_utf8(table.into_inner().ok()?).ok())
        .unwrap_or(text)
}
