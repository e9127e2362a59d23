//! The tools: their names, their arguments, and how each maps onto an operation and words its reply.

mod about;
mod approvals;
mod arguments;
mod catalog;
mod describe;
mod easy_mysql;
mod explain;
mod files;
mod health;
mod kept;
mod manual;
mod query;
mod saved;
mod sqlite_files;
mod write;

use std::{borrow::Cow, sync::Arc};

pub use about::rules_in_force;
use arguments::{Argument, Arguments, Kind};
pub use catalog::TABLE_NAMES;
pub use easy_mysql::held_reply;
pub use manual::instructions;
pub use saved::Saved;
use serde_json::{Map, Value, json};
use sqldock_plugin_api::{Capability, Cell, Outcome, Sink, bytes_in_words};

use crate::{
    approvals::Held,
    call::Call,
    config::{Approval, Format, Setting, ToolSet},
    database::Database,
    failure::{Cause, Failure, Result},
    gate::{Action, Gate},
    render::{Page, Shown, Style, write_json_cell},
    service::Service,
    spelling::advice,
};

const NATIVE: &[&Tool] = &[
    &about::CONNECTIONS_LIST,
    &about::CONNECTION_INFO,
    &catalog::SCHEMAS_LIST,
    &catalog::TABLES_LIST,
    &describe::TABLE_DESCRIBE,
    &query::TABLE_SAMPLE,
    &catalog::COLUMNS_SEARCH,
    &query::SQL_QUERY,
    &kept::RESULT_PAGE,
    &explain::SQL_EXPLAIN,
    &write::SQL_EXECUTE,
    &write::SQL_BATCH,
    &files::DATA_IMPORT,
    &files::DATA_EXPORT,
    &approvals::APPROVAL_RUN,
    &approvals::APPROVALS_LIST,
    &approvals::APPROVAL_CANCEL,
    &manual::MANUAL,
    &health::DB_HEALTH,
];

/// Every tool that is about one connection takes this.
const CONNECTION: Argument = Argument::optional("connection", Kind::Text);
const SCHEMA: Argument = Argument::optional("schema", Kind::Text);

/// What the settings must allow for a tool to be offered.
#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Writing,
    Files,
    WritingAndFiles,
    Approvals {
        read_only: bool,
    },
    Admin,
    Hook {
        read_only: bool,
    },
    /// It writes files, and says so itself if there is no folder.
    FilesOrSaysSo,
    /// The operator must name it, and a driver must have this.
    Picked(Capability),
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    needs: Needs,
    arguments: &'static [Argument],
    handler: Handler,
}

type Handler = fn(&Context<'_>) -> Result<String>;

/// What a tool works with.
struct Context<'a> {
    service: &'a Service,
    call: &'a Call,
    gate: Gate<'a>,
    arguments: Arguments,
}

impl Tool {
    /// The JSON Schema of its arguments. With one connection there is none to choose.
    pub fn input_schema(&self, service: &Service) -> Map<String, Value> {
        arguments::schema(self.arguments.iter().filter(|argument| match argument.name {
            _ if built_in(self.name).is_none() => true,
            "connection" => service.databases.len() > 1,
            "keep" => service.offers(kept::RESULT_PAGE.name),
            _ => true,
        }))
    }

    /// Whether its caller picks the connection.
    pub fn takes_connection(&self) -> bool {
        built_in(self.name).is_some()
            && self.arguments.iter().any(|argument| argument.name == CONNECTION.name)
    }

    /// Whether it changes nothing, in a database or elsewhere.
    pub fn is_read_only(&self) -> bool {
        matches!(
            self.needs,
            Needs::Nothing
                | Needs::Picked(_)
                | Needs::Approvals { read_only: true }
                | Needs::Hook { read_only: true }
        )
    }

    fn is_usable(&self, service: &Service) -> bool {
        let may_hold = |database: &Arc<Database>| {
            database.approval != Approval::Never && database.policy.access > sqldock_policy::Access::ReadOnly
        };
        match self.needs {
            Needs::Nothing | Needs::FilesOrSaysSo => true,
            Needs::Picked(capability) => service.databases.iter().any(|database| database.has(capability)),
            Needs::Admin => service
                .databases
                .iter()
                .any(|database| database.policy.access == sqldock_policy::Access::Admin),
            Needs::Hook { .. } => service.hook.url.is_some(),
            Needs::Writing => service.writes(),
            Needs::Files => service.files.is_some(),
            Needs::WritingAndFiles => service.writes() && service.files.is_some(),
            Needs::Approvals { .. } => service.hook.url.is_some() || service.databases.iter().any(may_hold),
        }
    }

    /// With `approval`, the call must use up that held command.
    pub fn run(
        &self,
        service: &Service,
        call: &Call,
        arguments: Map<String, Value>,
        approval: Option<&str>,
    ) -> Result<String> {
        call.record().sql = arguments.get("sql").and_then(Value::as_str).map(str::to_owned);
        let gate = Gate { service, call, tool: self.name, redeeming: approval };
        let context =
            Context { service, call, gate, arguments: Arguments::check(self.arguments, arguments)? };
        let ask = match (self.handler)(&context) {
            Err(Failure { cause: Cause::NeedsApproval(ask), .. }) => ask,
            Err(failure) if failure.is_unknown_name() => return Err(context.advised(failure)),
            done => return done,
        };
        // The default connection may be another by the time that it runs.
        let mut arguments = context.arguments.into_json();
        if self.takes_connection() {
            arguments[CONNECTION.name] = ask.connection.as_str().into();
        }
        let principal = call.record().principal.clone();
        let Held { id, about, .. } = service.approvals.hold(&principal, self.name, &arguments, &ask)?;
        call.record().approval = Some(id.clone());
        let findings = ask
            .prompt
            .lines()
            .filter(|line| line.starts_with("Held because") || line.starts_with("Preview: "))
            .collect::<Vec<_>>()
            .join(" ");
        let how = if service.console {
            "have it approved in the console".into()
        } else {
            format!("run `sqldock approvals approve {id}`")
        };
        let next = if service.tool_set == ToolSet::Native {
            "call approval_run with this id"
        } else {
            "send the same call again"
        };
        let hint = match service.client_approves && service.offers("mysql_run_approved_command") {
            true => "show the user the command; if they agree, call mysql_run_approved_command with this id"
                .into(),
            false => format!(
                "show the user the command, and ask them to {how} within {} s; then {next}. Do not approve it yourself",
                service.approvals.ttl.as_secs()
            ),
        };
        let message = format!("nothing has run, and {id} waits for a person");
        Err(Failure::new(Cause::Held { id, prompt: ask.prompt, about: about.into() }, message)
            .note("Detail", findings)
            .hint(hint))
    }
}

impl<'a> Context<'a> {
    /// The connection that the call is about.
    fn database(&self) -> Result<&'a Arc<Database>> {
        let database = self.service.database(self.arguments.text(CONNECTION.name))?;
        self.call.record().connection = Some(database.name.clone());
        if database.saved_only {
            return Err(Failure::refused(
                "saved_only",
                format!("`{}` takes only its saved queries", database.name),
            )
            .hint("each is a tool of its own"));
        }
        Ok(database)
    }

    /// A failure of the caller's own SQL, with the names that it may have meant.
    fn advised(&self, failure: Failure) -> Failure {
        match self
            .arguments
            .text("sql")
            .filter(|_| NATIVE.iter().any(|tool| tool.name == self.gate.tool))
            .and_then(|sql| Some((sql, self.database().ok()?)))
        {
            Some((sql, database)) => crate::ops::advice::on_unknown_name(self.call, database, sql, failure),
            None => failure,
        }
    }

    /// The same, for a tool that sends no SQL of the caller's. `kind` tells the hook what it does.
    fn cleared_database(&self, kind: &'static str, tables: &[&str]) -> Result<&'a Arc<Database>> {
        let database = self.database()?;
        let detail = || Ok(format!("Arguments: {}", self.arguments.without(CONNECTION.name)));
        crate::ops::query::pass(
            &self.gate,
            database,
            &Action { kind: Some(kind), tables, detail: Some(&detail), ..Action::default() },
        )?;
        Ok(database)
    }

    /// The values to bind. Those that are given by name each become an object that holds its name.
    fn params(&self, database: &Database) -> Result<Cow<'_, [Value]>> {
        let Some(Value::Object(named)) = self.arguments.get("params") else {
            return Ok(self.arguments.items("params").into());
        };
        if !named.is_empty() && !database.manifest()?.has(Capability::NamedParams) {
            return Err(Failure::arguments(
                "`params` must be an array, since this engine binds no values by name",
            ));
        }
        let param = |(name, value): (&String, &Value)| match value.get("type").zip(value.get("value")) {
            Some((kind, value)) => json!({"name": name, "type": kind, "value": value}),
            None => json!({"name": name, "value": value}),
        };
        Ok(named.iter().map(param).collect())
    }

    /// A reply of one row, or in JSON one object, that says what was done.
    fn record_reply(
        &self,
        database: Option<&'a Database>,
        fields: &[(&str, Cell<'_>)],
        note: &str,
    ) -> Result<String> {
        let processed =
            self.call.record().bytes_processed.map(|bytes| ("bytes_processed", Cell::Int(bytes as i64)));
        let (mut style, fields) =
            (self.style(database, usize::MAX), &[fields, processed.as_slice()].concat());
        if style.format == Format::Json {
            let mut text = Vec::new();
            for (name, cell) in
                style.connection.map(|name| ("connection", Cell::text(name))).iter().chain(fields)
            {
                text.extend(format!("{}\"{name}\":", if text.is_empty() { '{' } else { ',' }).bytes());
                write_json_cell(&mut text, cell, usize::MAX);
            }
            return Ok(format!("{}}}", String::from_utf8_lossy(&text)));
        }
        // A path that is cut would be of no use.
        style.budget.max_cell_chars = usize::MAX;
        let (names, cells): (Vec<_>, Vec<_>) = fields.iter().copied().unzip();
        let mut page = Page::new(style, None);
        page.columns(&names);
        page.row(&cells);
        page.note(note);
        Ok(page.finish(&[], "")?.text)
    }

    /// The layout of a reply about `database` that has at most `max_rows` rows.
    fn style(&self, database: Option<&'a Database>, max_rows: usize) -> Style<'a> {
        let mut budget = self.call.budget;
        budget.max_rows = budget.max_rows.min(max_rows);
        let connection = database.map(|database| database.name.as_str());
        Style { format: self.service.format, budget, connection, several: self.service.databases.len() > 1 }
    }

    /// Finishes the page of a statement's result, with what the statement took.
    fn result(&self, mut page: Page<'_>, outcome: &Outcome, for_the_rest: &str) -> Result<String> {
        if let Some(bytes) = self.call.record().bytes_processed {
            page.note(format!("{} processed", bytes_in_words(bytes)));
            page.field("bytes_processed", bytes);
        }
        for (name, value) in &outcome.facts {
            page.field(name, serde_json::from_str(value).unwrap_or_else(|_| Value::from(value.as_str())));
        }
        page.field("duration_ms", self.call.started.elapsed().as_millis() as u64);
        self.reply(page, &outcome.column_types, for_the_rest)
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
    service: &Service,
) -> std::result::Result<Vec<&'static Tool>, String> {
    let usable = |tool: &&Tool| tool.is_usable(service);
    match service.tool_set {
        ToolSet::EasyMysql | ToolSet::SqliteFiles if !service.saved.is_empty() => {
            return Err("saved queries need the native tools".into());
        }
        ToolSet::EasyMysql => return Ok(easy_mysql::TOOLS.iter().filter(usable).collect()),
        ToolSet::SqliteFiles => return Ok(sqlite_files::TOOLS.iter().collect()),
        ToolSet::Native => {}
    }
    let names = picked.map(Setting::list).transpose()?.unwrap_or_default();
    let known = || {
        NATIVE
            .iter()
            .copied()
            .chain(service.saved.iter().map(|saved| saved.tool))
            .map(|tool| tool.name)
            .chain(["native", "saved"])
    };
    if let Some((setting, name)) = picked.zip(names.iter().find(|name| !known().any(|known| known == *name)))
    {
        return Err(setting.error(&format!(
            "unknown tool `{name}`; {}",
            advice(name, known().chain(["easy-mysql", "sqlite-files"]))
        )));
    }
    let is_named = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_picked = |tool: &Tool, group| {
        is_named(tool.name)
            || (!matches!(tool.needs, Needs::Picked(_)) && (names.is_empty() || is_named(group)))
    };
    let saved: Vec<_> = service
        .saved
        .iter()
        .filter(|saved| saved.is_usable(service) && is_picked(saved.tool, "saved"))
        .map(|saved| saved.tool)
        .collect();
    let any_open = service.databases.iter().any(|database| !database.saved_only);
    // A saved query may be held too.
    let has_use =
        |tool: &Tool| any_open || (matches!(tool.needs, Needs::Approvals { .. }) && !saved.is_empty());
    let native =
        NATIVE.iter().copied().filter(|tool| is_picked(tool, "native") && has_use(tool)).filter(usable);
    Ok(native.chain(saved.iter().copied()).collect())
}

fn built_in(name: &str) -> Option<&'static Tool> {
    NATIVE.iter().copied().chain(easy_mysql::TOOLS).chain(sqlite_files::TOOLS).find(|tool| tool.name == name)
}

pub fn find(name: &str, offered: &[&'static Tool]) -> Result<&'static Tool> {
    offered.iter().copied().find(|tool| tool.name == name).ok_or_else(|| {
        let hint = advice(name, offered.iter().map(|tool| tool.name));
        match built_in(name) {
            Some(_) => Failure::refused("tools", format!("`{name}` is not offered with these settings"))
                .hint(format!(
                    "use one of: {}",
                    offered.iter().map(|tool| tool.name).collect::<Vec<_>>().join(", ")
                )),
            None => Failure::arguments(format!("there is no tool `{name}`")).hint(hint),
        }
    })
}

/// A tool's name for the audit log, which takes no text of the caller's.
pub fn audit_name(name: &str) -> &'static str {
    built_in(name).map_or("unknown", |tool| tool.name)
}
