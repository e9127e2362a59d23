//! Settings, from a TOML file, the environment and arguments, in that order.
//!
//! A later source overrides an earlier one's values, but only ever adds to its data rules.

mod connection;
mod environment;
mod file;
mod http;
mod queries;
mod replaced;
mod roles;
mod route;
mod setting;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use connection::Draft;
pub use connection::{ConnectionConfig, file_url};
pub use environment::Environment;
use etcetera::BaseStrategy;
pub use file::read_text;
pub use http::{HttpConfig, Login};
pub use queries::{Param, ParamType, SavedQuery};
pub use roles::Role;
pub use setting::Setting;
use sqldock_policy::{Access, Pattern};

use crate::{drivers::Drivers, pool::PoolLimits, spelling::advice};

/// A message that names the place of a bad setting. It never holds a secret.
pub type Result<T> = std::result::Result<T, String>;

/// The keys at the top of the file. In the environment each is in upper case, after `DB_`.
pub const KEYS: &[&str] = &[
    "default_connection",
    "access",
    "hidden_columns",
    "masked_columns",
    "schemas",
    "allow_tables",
    "deny_tables",
    "trusted",
    "max_rows",
    "max_result_bytes",
    "max_cell_chars",
    "statement_timeout_ms",
    "max_bytes_per_day",
    "pool_max",
    "pool_max_idle",
    "pool_idle_ms",
    "pool_max_waiting",
    "result_format",
    "audit_log",
    "audit_file",
    "roles",
    "max_affected_rows",
    "approval",
    "approval_ttl_seconds",
    "batch_size",
    "log_dir",
    "files_dir",
    "max_export_bytes",
    "state_url",
    "policy_hook",
    "policy_hook_secret",
    "policy_hook_timeout_ms",
    "tools",
    "allow_dirs",
    "approver",
    "max_cost",
    "saved_only",
    "queries",
    "tool_prefix",
];

/// The folder for what sqldock keeps on a user's behalf.
pub fn data_dir() -> Option<PathBuf> {
    etcetera::choose_base_strategy()
        .ok()
        .map(|base| base.data_dir().join("sqldock"))
        .filter(|folder| folder.is_absolute())
}

/// Limits on one call.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub max_rows: usize,
    pub max_result_bytes: usize,
    pub max_cell_chars: usize,
    pub timeout: Duration,
    /// What its caller may be charged for in a day, over all calls.
    pub max_bytes_per_day: u64,
}

impl Budget {
    const KEYS: &[&str] =
        &["max_rows", "max_result_bytes", "max_cell_chars", "statement_timeout_ms", "max_bytes_per_day"];

    fn set(&mut self, setting: &Setting) -> Result<()> {
        match setting.key.as_str() {
            "max_rows" => self.max_rows = setting.number(1..=1_000_000)?,
            "max_result_bytes" => self.max_result_bytes = setting.number(1_000..=50_000_000)?,
            "max_cell_chars" => self.max_cell_chars = setting.number(16..=10_000_000)?,
            "max_bytes_per_day" => {
                self.max_bytes_per_day = (setting.number(0..=usize::MAX)? as u64)
                    .checked_sub(1)
                    .map_or(u64::MAX, |below| below + 1)
            }
            _ => self.timeout = Duration::from_millis(setting.number(100..=3_600_000)? as u64),
        }
        Ok(())
    }

    /// The lower of each limit.
    pub fn min(self, other: Self) -> Self {
        Self {
            max_rows: self.max_rows.min(other.max_rows),
            max_result_bytes: self.max_result_bytes.min(other.max_result_bytes),
            max_cell_chars: self.max_cell_chars.min(other.max_cell_chars),
            timeout: self.timeout.min(other.timeout),
            max_bytes_per_day: self.max_bytes_per_day.min(other.max_bytes_per_day),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Tsv,
    Json,
    /// An array of row objects, for the tools easy-mysql.
    Objects,
    /// The TSV of the tools sqlite-files.
    BareTsv,
}

/// Whose tools are offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolSet {
    Native,
    EasyMysql,
    SqliteFiles,
}

impl ToolSet {
    pub fn of(tools: Option<&Setting>) -> Self {
        let sets = [("easy-mysql", Self::EasyMysql), ("sqlite-files", Self::SqliteFiles)];
        tools.and_then(|tools| tools.choice(&sets).ok()).unwrap_or(Self::Native)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditLevel {
    Off,
    /// No SQL, parameter or error text.
    Meta,
    Sql,
}

pub struct Config {
    /// The default one is first.
    pub connections: Vec<ConnectionConfig>,
    pub budget: Budget,
    pub pool: PoolLimits,
    pub format: Format,
    pub audit_level: AuditLevel,
    pub audit_file: Option<PathBuf>,
    /// The setting that picks among the tools.
    pub tools: Option<Setting>,
    /// What goes before each tool's name, for a client that has several servers.
    pub tool_prefix: String,
    pub queries: Vec<SavedQuery>,
    /// The folders whose files the tools sqlite-files may open.
    pub allow_dirs: Vec<PathBuf>,
    /// Whether running a held command through the tools easy-mysql counts as approving it.
    pub client_approves: bool,
    pub batches: Batches,
    /// The one folder for imports and exports.
    pub files_dir: Option<PathBuf>,
    pub max_export_bytes: usize,
    pub hook: HookConfig,
    pub approval_ttl: Duration,
    /// Where held commands are kept.
    pub state: StateConfig,
    pub http: HttpConfig,
    /// In order: a caller has the first that lists it.
    pub roles: Vec<Role>,
}

/// Which writes a person must approve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Approval {
    Never,
    Destructive,
    Always,
}

#[derive(Clone)]
pub struct Batches {
    /// The rows in each transaction under the scope `batch`.
    pub size: usize,
    pub log_dir: Option<PathBuf>,
}

#[derive(Clone)]
pub struct HookConfig {
    pub url: Option<String>,
    pub secret: Option<String>,
    pub timeout: Duration,
}

#[derive(Default)]
pub struct StateConfig {
    /// None if there is neither a setting nor a home folder.
    pub connection: Option<ConnectionConfig>,
    /// The file to make on first use, if it is kept in one.
    pub file: Option<PathBuf>,
}

/// Where settings come from, besides the environment.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// URLs or files, each perhaps after `NAME=`.
    pub databases: Vec<String>,
    /// Flags that stand for top-level keys.
    pub flags: Vec<Setting>,
}

/// A configuration while its sources are read.
struct Builder<'d> {
    drivers: &'d Drivers,
    config: Config,
    drafts: Vec<Draft>,
    /// What holds for every connection.
    common: Draft,
    default_connection: Option<Setting>,
    state_url: Option<Setting>,
    /// Whether the file has data rules, which other sources then cannot loosen.
    file_has_rules: bool,
}

impl Config {
    pub fn load(sources: &Sources, environment: &Environment, drivers: &Drivers) -> Result<Self> {
        let budget = Budget {
            max_rows: 200,
            max_result_bytes: 100_000,
            max_cell_chars: 2_000,
            timeout: Duration::from_secs(30),
            max_bytes_per_day: 1_000_000_000_000,
        };
        let config = Self {
            connections: Vec::new(),
            budget,
            pool: PoolLimits::default(),
            allow_dirs: Vec::new(),
            client_approves: false,
            format: Format::Tsv,
            audit_level: AuditLevel::Meta,
            audit_file: None,
            tools: None,
            tool_prefix: String::new(),
            queries: Vec::new(),
            batches: Batches { size: 100, log_dir: data_dir().map(|data| data.join("logs")) },
            files_dir: None,
            max_export_bytes: usize::try_from(10_u64 << 30).unwrap_or(usize::MAX),
            hook: HookConfig { url: None, secret: None, timeout: Duration::from_secs(5) },
            approval_ttl: Duration::from_secs(300),
            state: StateConfig::default(),
            http: HttpConfig::default(),
            roles: Vec::new(),
        };
        let mut builder = Builder {
            drivers,
            config,
            drafts: Vec::new(),
            common: Draft::default(),
            default_connection: None,
            state_url: None,
            file_has_rules: false,
        };
        if let Some(path) = sources.file.as_deref().or(environment.get("SQLDOCK_CONFIG").map(Path::new)) {
            builder.read_file(path, environment)?;
            builder.file_has_rules =
                builder.drafts.iter().chain([&builder.common]).any(|draft| !draft.rules.is_empty());
        }
        builder.read_environment(environment, sources)?;
        builder.config.http.read_environment(environment)?;
        builder.finish(environment)
    }
}

impl Builder<'_> {
    /// Applies a top-level setting.
    fn set(&mut self, setting: &Setting) -> Result<()> {
        let config = &mut self.config;
        match setting.key.as_str() {
            "default_connection" => self.default_connection = Some(setting.clone()),
            "pool_max" => config.pool.max = setting.number(1..=500)?,
            "pool_max_idle" => config.pool.max_idle = setting.number(0..=500)?,
            "pool_idle_ms" => {
                config.pool.idle_limit = Duration::from_millis(setting.number(100..=86_400_000)? as u64)
            }
            "pool_max_waiting" => config.pool.max_waiting = setting.number(0..=usize::MAX)?,
            "allow_dirs" => config.allow_dirs.extend(replaced::folders(setting)?),
            "approver" => config.client_approves = setting.choice(&[("person", false), ("client", true)])?,
            "result_format" => {
                config.format = setting.choice(&[("tsv", Format::Tsv), ("json", Format::Json)])?
            }
            "audit_log" => {
                let levels = [
                    ("off 0 false no none", AuditLevel::Off),
                    ("meta", AuditLevel::Meta),
                    ("sql", AuditLevel::Sql),
                ];
                config.audit_level = setting.choice(&levels)?;
            }
            "audit_file" => config.audit_file = Some(setting.path()?),
            "tools" => config.tools = Some(setting.clone()),
            "tool_prefix" => config.tool_prefix = queries::tool_name(setting, setting.text()?)?,
            "queries" => {
                for entry in setting.entries()? {
                    config.queries.retain(|query| query.name != entry.key);
                    config.queries.push(SavedQuery::read(&entry)?);
                }
            }
            "http" => setting.entries()?.iter().try_for_each(|setting| config.http.set(setting))?,
            "tokens" => config.http.add_tokens(setting)?,
            // Another source's role could come before the file's, and so drop its rules.
            "roles" if !config.roles.is_empty() => {
                return Err(setting.error("the file has roles already; put them all in one place"));
            }
            "roles" if setting.entries()?.is_empty() => {
                return Err(setting
                    .error("with no role, every caller would have all rights; delete it if you mean that"));
            }
            "roles" => config.roles = setting.entries()?.iter().map(Role::read).collect::<Result<_>>()?,
            key if Budget::KEYS.contains(&key) => config.budget.set(setting)?,
            "batch_size" => config.batches.size = setting.number(1..=1_000_000)?,
            "log_dir" => config.batches.log_dir = Some(setting.path()?),
            "files_dir" => config.files_dir = Some(setting.path()?),
            "max_export_bytes" => config.max_export_bytes = setting.number(1_000..=usize::MAX)?,
            "approval_ttl_seconds" => {
                config.approval_ttl = Duration::from_secs(setting.number(1..=604_800)? as u64)
            }
            "state_url" => self.state_url = Some(setting.clone()),
            "policy_hook"
                if matches!(connection::scheme(&setting.text()?).as_deref(), Some("http" | "https")) =>
            {
                config.hook.url = Some(setting.text()?)
            }
            "policy_hook" => return Err(setting.error("expected an http or https URL")),
            "policy_hook_secret" => config.hook.secret = Some(setting.text()?),
            "policy_hook_timeout_ms" => {
                config.hook.timeout = Duration::from_millis(setting.number(10..=600_000)? as u64)
            }
            key if KEYS.contains(&key) => {
                self.common.set(setting, self.file_has_rules)?;
                // A later source's general level lowers an earlier one's for a connection, and never raises it.
                for draft in self.drafts.iter_mut().filter(|_| key == "access") {
                    draft.access = draft.access.min(self.common.access);
                }
            }
            key => {
                return Err(setting.error(&format!(
                    "unknown key; {}",
                    advice(key, KEYS.iter().copied().chain(["connections", "http", "tokens"]))
                )));
            }
        }
        Ok(())
    }

    /// The connection of this name, which is made if it is new.
    fn draft(&mut self, name: &str) -> &mut Draft {
        let index = self.drafts.iter().position(|draft| draft.name == name).unwrap_or_else(|| {
            self.drafts.push(Draft { name: name.to_owned(), ..Draft::default() });
            self.drafts.len() - 1
        });
        &mut self.drafts[index]
    }

    /// Applies a table of connections by name.
    fn set_connections(&mut self, connections: &Setting) -> Result<()> {
        let locked = self.file_has_rules;
        for connection in connections.entries()? {
            let draft = self.draft(&connection.key);
            match connection.is_text() {
                true => draft.set(&connection.renamed("url"), locked)?,
                false => connection.entries()?.iter().try_for_each(|setting| draft.set(setting, locked))?,
            }
        }
        Ok(())
    }

    fn finish(mut self, environment: &Environment) -> Result<Config> {
        if let Some(setting) = &self.default_connection {
            let (name, names) = (setting.text()?, || self.drafts.iter().map(|draft| draft.name.as_str()));
            let unknown =
                || setting.error(&format!("there is no connection `{name}`; {}", advice(&name, names())));
            let index = names().position(|known| known == name).ok_or_else(unknown)?;
            self.drafts[..=index].rotate_right(1);
        }
        for draft in self.drafts {
            self.config.connections.push(draft.finish(&self.common, self.drivers, environment)?);
        }
        // A role's own default connection may be another.
        for query in &mut self.config.queries {
            query.connection =
                query.connection.take().or_else(|| Some(self.config.connections.first()?.name.clone()));
        }
        for role in &self.config.roles {
            role.check(&self.config.connections)?;
        }
        let default = data_dir()
            .map(|data| Setting::new("url", &data.join("state.db").to_string_lossy(), "the state store"));
        if let Some(url) = self.state_url.or(default) {
            let file = connection::file_of(&url)?;
            let draft = Draft {
                name: "state".into(),
                url: Some(url),
                access: Some(Access::Admin),
                ..Draft::default()
            };
            self.config.state = StateConfig {
                connection: Some(draft.finish(&Draft::default(), self.drivers, environment)?),
                file,
            };
        }
        Ok(self.config)
    }
}

fn patterns(setting: &Setting) -> Result<Vec<Pattern>> {
    Ok(setting.list()?.iter().map(|text| Pattern::new(text)).collect())
}

fn access(setting: &Setting) -> Result<Access> {
    setting.choice(&[
        ("read_only ro readonly read-only read", Access::ReadOnly),
        ("read_write rw readwrite read-write write", Access::ReadWrite),
        ("admin full ddl", Access::Admin),
    ])
}
