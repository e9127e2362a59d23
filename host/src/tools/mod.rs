//! The tools: their names, their arguments, and how each maps onto an operation and words its reply.

mod about;
mod arguments;
mod catalog;
mod describe;
mod manual;
mod query;

use std::sync::Arc;

use arguments::{Argument, Arguments, Kind};
pub use manual::instructions;
use serde_json::{Map, Value};
use sqldock_policy::Access;

use crate::{
    call::Call,
    config::Setting,
    database::Database,
    failure::{Failure, Result},
    render::{Page, Shown, Style},
    service::Service,
    spelling::advice,
};

const ALL: &[&Tool] = &[
    &about::CONNECTIONS_LIST,
    &about::CONNECTION_INFO,
    &catalog::SCHEMAS_LIST,
    &catalog::TABLES_LIST,
    &describe::TABLE_DESCRIBE,
    &query::TABLE_SAMPLE,
    &catalog::COLUMNS_SEARCH,
    &query::SQL_QUERY,
    &query::SQL_EXPLAIN,
    &manual::MANUAL,
];

/// Every tool that is about one connection takes this.
const CONNECTION: Argument = Argument::optional("connection", Kind::Text);
const SCHEMA: Argument = Argument::optional("schema", Kind::Text);

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// The access that some connection must have for it to be offered.
    pub needs: Access,
    arguments: &'static [Argument],
    handler: fn(&Context<'_>) -> Result<String>,
}

/// What a tool works with.
struct Context<'a> {
    service: &'a Service,
    call: &'a Call,
    arguments: Arguments,
}

impl Tool {
    /// The JSON Schema of its arguments. With one connection there is none to choose.
    pub fn input_schema(&self, service: &Service) -> Map<String, Value> {
        arguments::schema(
            self.arguments
                .iter()
                .filter(|argument| argument.name != CONNECTION.name || service.databases.len() > 1),
        )
    }

    pub fn run(&self, service: &Service, call: &Call, arguments: Map<String, Value>) -> Result<String> {
        call.record().sql = arguments.get("sql").and_then(Value::as_str).map(str::to_owned);
        (self.handler)(&Context { service, call, arguments: Arguments::check(self.arguments, arguments)? })
    }
}

impl<'a> Context<'a> {
    /// The connection that the call is about.
    fn database(&self) -> Result<&'a Arc<Database>> {
        let database = self.service.database(self.arguments.text(CONNECTION.name))?;
        self.call.record().connection = Some(database.name.clone());
        Ok(database)
    }

    /// The layout of a reply about `database` that has at most `max_rows` rows.
    fn style(&self, database: Option<&'a Database>, max_rows: usize) -> Style<'a> {
        let mut budget = self.call.budget;
        budget.max_rows = budget.max_rows.min(max_rows);
        let connection = database.map(|database| database.name.as_str());
        Style { format: self.service.format, budget, connection, several: self.service.databases.len() > 1 }
    }

    /// Finishes a page, and records its size.
    fn reply(&self, page: Page<'_>, types: &[String], for_the_rest: &str) -> Result<String> {
        let Shown { text, rows, truncated } = page.finish(types, for_the_rest)?;
        let mut record = self.call.record();
        (record.rows, record.truncated) = (Some(rows as u64), Some(truncated));
        Ok(text)
    }
}

/// The tools that these connections can use, among those that the operator has picked.
pub fn offered(
    picked: Option<&Setting>,
    databases: &[Arc<Database>],
) -> std::result::Result<Vec<&'static Tool>, String> {
    let names = picked.map(Setting::list).transpose()?.unwrap_or_default();
    let known = || ALL.iter().map(|tool| tool.name).chain(["native"]);
    if let Some((setting, name)) = picked.zip(names.iter().find(|name| !known().any(|known| known == *name)))
    {
        return Err(setting.error(&format!("unknown tool `{name}`; {}", advice(name, known()))));
    }
    let is_picked =
        |tool: &Tool| names.is_empty() || names.iter().any(|name| name == "native" || name == tool.name);
    let is_usable = |tool: &Tool| databases.iter().any(|database| database.policy.access >= tool.needs);
    Ok(ALL.iter().copied().filter(|tool| is_picked(tool) && is_usable(tool)).collect())
}

pub fn find(name: &str, offered: &[&'static Tool]) -> Result<&'static Tool> {
    offered.iter().copied().find(|tool| tool.name == name).ok_or_else(|| {
        let hint = advice(name, offered.iter().map(|tool| tool.name));
        match ALL.iter().find(|tool| tool.name == name) {
            Some(_) => Failure::refused("tools", format!("`{name}` is not offered with these settings"))
                .hint("manual says what is"),
            None => Failure::arguments(format!("there is no tool `{name}`")).hint(hint),
        }
    })
}

/// A tool's name for the audit log, which takes no text of the caller's.
pub fn audit_name(name: &str) -> &'static str {
    ALL.iter().find(|tool| tool.name == name).map_or("unknown", |tool| tool.name)
}
