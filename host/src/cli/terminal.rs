//! `sqldock query` and `sqldock call`: one tool call from a terminal.

use std::process::ExitCode;

use serde_json::{Map, Value};

use super::{Result, Start, interrupted};
use crate::{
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
    let max_bytes = service.budget.max_result_bytes;
    let called = workers::run(async move {
        let result = service
            .call(
                Request { principal: "terminal".into(), tool, arguments, ..Request::default() },
                interrupted(),
            )
            .await;
        service.close_idle(true).await;
        result
    });
    start.finish(called.map_err(|error| error.to_string())?.map_err(|failure| failure.text(max_bytes)))
}
