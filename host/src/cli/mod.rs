//! The command line.

mod approvals;
mod clients;
mod demo;
mod doctor;
mod init;
mod plugins;
mod scaffold;
mod terminal;

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use clap::{Args, CommandFactory, Parser, Subcommand};
use sqldock_plugin_api::abi::Imported;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    config::{Config, Environment, HttpConfig, Setting, Sources},
    drivers::Drivers,
    http, mcp,
    render::printable,
    service::Service,
    workers,
};

/// A message for the person at the terminal.
type Result<T> = std::result::Result<T, String>;

const EXAMPLES: &str = "Examples:
  sqldock demo                                  make a sample shop and show a short exchange
  sqldock init postgres://me:secret@host/app    write sqldock.toml, and print each client's settings
  sqldock doctor --config sqldock.toml          find what is wrong or unsafe
  sqldock shop.db                               serve a SQLite file over stdio
  sqldock app=postgres://me@localhost/app       serve a database under the name `app`
  sqldock --config sqldock.toml                 serve the file's connections
  MCP_BEARER_TOKEN=... sqldock shop.db --http   serve it on 127.0.0.1:8787
  sqldock query 'SELECT count(*) FROM orders' shop.db
  sqldock call table_describe '{\"table\": \"orders\"}' shop.db";

/// A database MCP server: an assistant uses real databases, and cannot hurt them or see what it should not.
#[derive(Parser)]
#[command(name = "sqldock", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    databases: Databases,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct Databases {
    /// A database's URL or file, perhaps after NAME=
    #[arg(value_name = "URL or FILE")]
    list: Vec<String>,
}

#[derive(Args)]
struct Options {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A file of environment variables
    #[arg(long, global = true, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// A folder to look for drivers in first
    #[arg(long, global = true, value_name = "DIR")]
    plugin_dir: Vec<PathBuf>,
    /// The tools to offer: native, easy-mysql, sqlite-files, or names with commas between them
    #[arg(long, global = true, value_name = "LIST")]
    tools: Option<String>,
    /// With --tools sqlite-files, a folder whose files may be opened
    #[arg(long, global = true, value_name = "DIR")]
    allow_dir: Vec<String>,
    /// read_only, read_write or admin, for connections that do not say
    #[arg(long, global = true, value_name = "LEVEL")]
    access: Option<String>,
    /// Serve Streamable HTTP at /mcp instead of stdio [default address: 127.0.0.1:8787]
    #[arg(long, global = true, value_name = "ADDR", num_args = 0..=1, default_missing_value = "")]
    http: Option<String>,
    /// With --http on loopback, ask for no credential
    #[arg(long, global = true, requires = "http")]
    no_auth: bool,
    /// The format of results: tsv or json
    #[arg(long, global = true)]
    format: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve MCP, which is also what no command does
    Serve(Databases),
    /// Make a sample shop, and show a short MCP exchange with it
    Demo,
    /// Test a database, write a configuration for it, and print each client's settings
    #[command(after_help = "Example:\n  sqldock init postgres://me:secret@localhost/app")]
    Init {
        #[arg(value_name = "URL or FILE")]
        database: String,
        /// The file to write, which must not exist
        #[arg(long, short, value_name = "FILE", default_value = "sqldock.toml")]
        output: PathBuf,
    },
    /// Check the settings, drivers and connections. The status is 1 after a warning, and 2 after a failure
    Doctor(Databases),
    /// Print the configuration's JSON Schema
    Schema,
    /// Run one read, as the sql_query tool would
    Query {
        /// The statement, or - to read it from standard input
        #[arg(allow_hyphen_values = true)]
        sql: String,
        #[command(flatten)]
        databases: Databases,
        /// The connection to use
        #[arg(long, short, value_name = "NAME")]
        connection: Option<String>,
        /// The values to bind, as a JSON array
        #[arg(long, value_name = "JSON")]
        params: Option<String>,
    },
    /// Call any tool
    Call {
        tool: String,
        /// Its arguments as a JSON object, or - to read them from standard input
        json: Option<String>,
        #[command(flatten)]
        databases: Databases,
    },
    /// See and answer the commands that wait for a person
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Work with the audit file
    #[command(subcommand)]
    Audit(AuditCommand),
    /// See, check and start drivers
    #[command(subcommand)]
    Plugins(plugins::Command),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder, for a package
    #[command(hide = true)]
    Manpages { folder: PathBuf },
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Check that no line was edited or removed
    Verify {
        /// The file or, after rotation, all of them from the oldest on. By default, the configured one
        files: Vec<PathBuf>,
    },
}

/// What every command starts from.
struct Start {
    options: Options,
    /// The databases that came before the command.
    databases: Vec<String>,
    environment: Environment,
    drivers: Drivers,
    stdout: File,
}

impl Start {
    fn config(&self, databases: Vec<String>) -> Result<Config> {
        let options = &self.options;
        let flags = [
            ("tools", "--tools", &options.tools),
            ("access", "--access", &options.access),
            ("result_format", "--format", &options.format),
        ];
        let sources = Sources {
            file: options.config.clone(),
            databases: [self.databases.clone(), databases].concat(),
            flags: flags
                .iter()
                .filter_map(|(key, flag, value)| Some(Setting::new(key, value.as_deref()?, flag)))
                .chain(
                    options.allow_dir.iter().map(|folder| Setting::new("allow_dirs", folder, "--allow-dir")),
                )
                .collect(),
        };
        let mut config = Config::load(&sources, &self.environment, &self.drivers)?;
        config.http.apply_flags(options.http.as_deref(), options.no_auth)?;
        Ok(config)
    }

    /// What a copy of this program that has no environment needs to find a driver.
    fn arguments_to_find(&self, driver: &Arc<Imported>) -> Vec<String> {
        let library = self.drivers.found.iter().find(|found| Arc::ptr_eq(driver, &found.driver));
        let folder = library.and_then(|found| found.path.as_ref()?.parent());
        let is_its_own = |folder: &&Path| crate::drivers::own_folders().iter().any(|own| own == folder);
        folder
            .filter(|folder| !is_its_own(folder))
            .map(|folder| vec!["--plugin-dir".into(), folder.display().to_string()])
            .unwrap_or_default()
    }

    fn warn_of_drivers(&self) {
        for file in self.drivers.passed_over.iter().filter(|file| file.faulty) {
            tracing::warn!("{} was passed over: {}", file.path.display(), file.reason);
        }
    }

    /// Prints a command's result, or why it failed.
    fn finish(&self, result: std::result::Result<String, String>) -> Result<ExitCode> {
        match result {
            Ok(text) => self.print(&text).map(|()| ExitCode::SUCCESS),
            Err(text) => {
                eprintln!("{text}");
                Ok(ExitCode::FAILURE)
            }
        }
    }

    /// Prints a line. A reader that has stopped reading, as `head` does, is no error.
    fn print(&self, text: &str) -> Result<()> {
        match writeln!(&self.stdout, "{text}") {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(format!("cannot write the output: {error}"))
            }
            _ => Ok(()),
        }
    }
}

pub fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|message| {
        eprintln!("sqldock: {}", printable(&message, 2_000));
        ExitCode::from(2)
    })
}

fn run(mut cli: Cli) -> Result<ExitCode> {
    // In `--http shop.db`, the flag has no address and has taken the database instead.
    if let Some(taken) = cli.options.http.as_mut().filter(|value| {
        !value.is_empty()
            && HttpConfig::address(value).is_none()
            && (value.contains("://") || Path::new(value).exists() || value.contains('='))
    }) {
        cli.databases.list.push(std::mem::take(taken));
    }
    let stdout = crate::stdout::take().map_err(|error| format!("cannot use standard output: {error}"))?;
    let environment = Environment::load(cli.options.env_file.as_deref())?;
    start_logging(&environment)?;
    let defer =
        matches!(cli.command, None | Some(Command::Serve(_) | Command::Query { .. } | Command::Call { .. }));
    let drivers = Drivers::discover(&cli.options.plugin_dir, &environment, defer);
    let start = Start { options: cli.options, databases: cli.databases.list, environment, drivers, stdout };
    match cli.command {
        None => serve(start, Vec::new()),
        Some(Command::Serve(databases)) => serve(start, databases.list),
        Some(Command::Demo) => demo::run(&start),
        Some(Command::Init { database, output }) => init::run(&start, database, &output),
        Some(Command::Doctor(databases)) => doctor::run(&start, databases.list),
        Some(Command::Schema) => {
            start.finish(Ok(include_str!("../../../docs/sqldock.schema.json").trim_end().into()))
        }
        Some(Command::Query { sql, databases, connection, params }) => {
            terminal::query(&start, &sql, connection, params, databases.list)
        }
        Some(Command::Call { tool, json, databases }) => terminal::call(&start, tool, json, databases.list),
        Some(Command::Approvals(command)) => approvals::run(&start, command),
        Some(Command::Audit(AuditCommand::Verify { mut files })) => {
            if files.is_empty() {
                files.push(
                    start
                        .config(Vec::new())?
                        .audit_file
                        .ok_or("name the audit file, or set DB_AUDIT_FILE")?,
                );
            }
            start.finish(crate::audit::verify(&files))
        }
        Some(Command::Plugins(command)) => plugins::run(&start, command),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sqldock", &mut script);
            start.finish(Ok(String::from_utf8_lossy(&script).into_owned()))
        }
        Some(Command::Manpages { folder }) => clap_mangen::generate_to(Cli::command(), folder)
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| error.to_string()),
    }
}

fn serve(mut start: Start, databases: Vec<String>) -> Result<ExitCode> {
    start.warn_of_drivers();
    let config = start.config(databases.clone())?;
    let served = if config.http.serving {
        let named = [(&start.options.config, "SQLDOCK_CONFIG"), (&start.options.env_file, "DB_ENV_FILE")];
        let files = named
            .into_iter()
            .filter_map(|(flag, variable)| {
                flag.clone().or(start.environment.get(variable).map(PathBuf::from))
            })
            .collect();
        let drivers = start.drivers.opened();
        let reload = move || {
            start.environment = Environment::load(start.options.env_file.as_deref())?;
            start.config(databases.clone())
        };
        workers::run(http::serve(config, drivers, files, reload, interrupted()))
    } else {
        let serving = mcp::serve_stdio(Service::new(config)?, start.stdout, interrupted());
        workers::run(async { serving.await.map_err(|error| format!("cannot serve: {error}")) })
    };
    served.map_err(|error| format!("cannot start: {error}"))?.map(|()| ExitCode::SUCCESS)
}

/// Completes when the process is asked to end, so that running statements can be stopped first.
async fn interrupted() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        tokio::select! {
            _ = terminate.recv() => return,
            Ok(()) = tokio::signal::ctrl_c() => return,
        }
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
}

/// Only sqldock's own lines are logged, since a library's may quote a message with its SQL.
fn start_logging(environment: &Environment) -> Result<()> {
    let levels = [
        ("off", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug trace", LevelFilter::DEBUG),
    ];
    let level =
        Setting::new("", environment.get("SQLDOCK_LOG").unwrap_or("warn"), "SQLDOCK_LOG").choice(&levels)?;
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| crate::stderr::Stderr)
        .log_internal_errors(false)
        .with_target(false)
        .without_time();
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("sqldock", level)).init();
    Ok(())
}
