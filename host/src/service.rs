//! Runs a tool call from start to audit line, for any transport.

use std::{
    path::PathBuf,
    sync::{Arc, Once},
    time::Duration,
};

use serde_json::{Map, Value};
use sqldock_policy::Access;
use tokio::{
    sync::{RwLock, watch},
    time::timeout,
};

use crate::{
    activity,
    approvals::Approvals,
    audit::{Audit, Record},
    call::{Call, Progress},
    config::{Batches, Budget, Config, Format, HookConfig, Role, Setting, ToolSet},
    database::Database,
    failure::{Cause, Failure, Result},
    files::Folder,
    kept::Shelf,
    spelling::advice,
    state::Store,
    supervisor::{supervise, supervise_in_background},
    tools::{self, Saved, Tool},
    workers::{self, Lane},
};

/// Each call holds a share of this until its audit line is written.
static RUNNING: RwLock<()> = RwLock::const_new(());

/// Completes when no call is running.
pub async fn all_ended() {
    drop(RUNNING.write().await);
}

pub struct Service {
    /// The default one is first.
    pub databases: Vec<Arc<Database>>,
    pub budget: Budget,
    pub format: Format,
    pub tools: Vec<&'static Tool>,
    pub audit: Arc<Audit>,
    pub hook: HookConfig,
    pub approvals: Approvals,
    pub batches: Batches,
    pub files: Option<Folder>,
    pub max_export_bytes: usize,
    /// Where a person can approve, besides the terminal.
    pub console: bool,
    pub tool_set: ToolSet,
    pub allow_dirs: Vec<PathBuf>,
    pub client_approves: bool,
    pub tool_prefix: String,
    pub saved: Vec<Saved>,
    pub kept: Shelf,
    picked_tools: Option<Setting>,
    rule_checks: Vec<Once>,
}

/// A call as a transport hands it over.
#[derive(Clone, Default)]
pub struct Request {
    /// Who calls, for the audit log.
    pub principal: String,
    pub tool: String,
    pub arguments: Map<String, Value>,
    /// The held command that this call repeats, now that a person has answered.
    pub approval: Option<String>,
    pub progress: Option<watch::Sender<Progress>>,
    /// What runs in the tool's place, if the tool is offered.
    pub variant: Option<&'static Tool>,
}

impl Service {
    pub fn new(config: Config) -> std::result::Result<Arc<Self>, String> {
        if config.connections.is_empty() {
            return Err("no database is configured; give a URL or a file, as in `sqldock shop.db`, or try `sqldock demo`".into());
        }
        let databases: Vec<_> = config
            .connections
            .into_iter()
            .map(|connection| Arc::new(Database::new(connection, config.pool)))
            .collect();
        for (database, failure) in
            databases.iter().filter_map(|database| Some((database, database.pool().err()?)))
        {
            tracing::warn!("the connection `{}` cannot be used: {}", database.name, failure.message);
        }
        if let Some(folder) = config.files_dir.as_ref().and_then(|folder| folder.canonicalize().ok())
            && let Some(file) = &config.audit_file
            && file
                .ancestors()
                .find_map(|path| path.canonicalize().ok())
                .is_some_and(|path| path.starts_with(folder))
        {
            return Err("audit_file must lie outside files_dir, where an export could replace it".into());
        }
        let mut service = Self {
            tools: Vec::new(),
            console: config.http.serving && config.http.console_password.is_some(),
            tool_set: ToolSet::of(config.tools.as_ref()),
            allow_dirs: config.allow_dirs,
            client_approves: config.client_approves,
            tool_prefix: config.tool_prefix,
            saved: config
                .queries
                .into_iter()
                .map(|query| Saved::new(query, &databases))
                .collect::<std::result::Result<_, _>>()?,
            kept: Shelf::default(),
            picked_tools: config.tools,
            hook: config.hook,
            approvals: Approvals {
                store: Store::new(config.state, config.budget).into(),
                ttl: config.approval_ttl,
            },
            batches: config.batches,
            files: config.files_dir.as_deref().map(Folder::open).transpose()?,
            max_export_bytes: config.max_export_bytes,
            rule_checks: databases.iter().map(|_| Once::new()).collect(),
            audit: Audit::open(config.audit_level, config.audit_file.as_deref())?.into(),
            budget: config.budget,
            format: config.format,
            databases,
        };
        service.tools = tools::offered(service.picked_tools.as_ref(), &service)?;
        if let Some(folder) = service.batches.log_dir.as_ref().filter(|_| service.writes()) {
            crate::ops::remove_old_logs(folder);
        }
        Ok(Arc::new(service))
    }

    /// The service as a role has it, and with at most `ceiling`. It shares this one's pools.
    pub fn narrowed(&self, role: &Role, ceiling: Access) -> std::result::Result<Arc<Self>, String> {
        let seen = self
            .databases
            .iter()
            .filter(|database| role.connections.as_ref().is_none_or(|names| names.contains(&database.name)));
        let databases: Vec<_> = seen.map(|database| Arc::new(database.narrowed(role, ceiling))).collect();
        // One role's export may hold what another must not import.
        let files =
            self.files.as_ref().map(|files| files.inner(if role.name.is_empty() { "." } else { &role.name }));
        let mut service = Self {
            rule_checks: databases.iter().map(|_| Once::new()).collect(),
            databases,
            budget: self.budget.min(role.budget),
            tools: Vec::new(),
            audit: self.audit.clone(),
            hook: self.hook.clone(),
            approvals: self.approvals.clone(),
            batches: self.batches.clone(),
            files: files.transpose()?,
            tool_prefix: self.tool_prefix.clone(),
            saved: self.saved.clone(),
            kept: Shelf::default(),
            picked_tools: self.picked_tools.clone(),
            allow_dirs: self.allow_dirs.clone(),
            ..*self
        };
        service.tools = tools::offered(self.picked_tools.as_ref(), &service)?;
        Ok(Arc::new(service))
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|offered| offered.name == tool)
    }

    /// A tool's own name, from the one that a client knows it by.
    pub fn unprefixed<'n>(&self, name: &'n str) -> &'n str {
        name.strip_prefix(&self.tool_prefix).filter(|own| self.offers(own)).unwrap_or(name)
    }

    /// Whether any connection may write.
    pub fn writes(&self) -> bool {
        self.databases.iter().any(|database| database.policy.access > Access::ReadOnly)
    }

    /// Records a person's answer to a held command. With `owner`, only that caller's can be answered.
    pub fn decide(&self, id: &str, owner: Option<&str>, approved: bool, by: &str) -> Result<()> {
        self.audit.decided(&self.approvals.decide(id, owner, approved, by)?, approved, by);
        Ok(())
    }

    fn find_database(&self, name: Option<&str>) -> Option<&Arc<Database>> {
        self.databases.iter().find(|database| name.is_none_or(|name| database.name == name))
    }

    /// The connection of this name, or the default one.
    pub fn database(&self, name: Option<&str>) -> Result<&Arc<Database>> {
        self.find_database(name).ok_or_else(|| {
            let (name, names) =
                (name.unwrap_or_default(), self.databases.iter().map(|database| database.name.as_str()));
            Failure::arguments(format!("there is no connection `{name}`")).hint(advice(name, names))
        })
    }

    /// Runs a call until it ends, passes its deadline, or `cancelled` completes.
    pub async fn call(
        self: &Arc<Self>,
        request: Request,
        cancelled: impl Future<Output = ()>,
    ) -> Result<String> {
        let _running = RUNNING.try_read();
        let tool = tools::find(&request.tool, &self.tools).map(|offered| request.variant.unwrap_or(offered));
        let record = Record {
            principal: request.principal,
            tool: tool.as_ref().map_or_else(|_| tools::audit_name(&request.tool), |tool| tool.name),
            ..Record::default()
        };
        let mut call = Call::new(self.budget, record);
        (call.progress, call.store) = (request.progress, Some(self.approvals.store.clone()));
        let call = Arc::new(call);
        let result = match tool {
            Ok(tool) => {
                let (service, shared) = (self.clone(), call.clone());
                supervise(
                    &call,
                    workers::spawn_in(self.lane(tool, &request.arguments), move || {
                        tool.run(&service, &shared, request.arguments, request.approval.as_deref())
                    }),
                    cancelled,
                )
                .await
            }
            Err(failure) => Err(failure),
        };
        let record = call.record();
        self.audit.finished(&record, call.started.elapsed(), result.as_ref().err());
        activity::note(&record, call.started.elapsed(), result.as_ref().err(), self.audit.holds_sql());
        if let Some(name) = record.connection.as_deref().filter(|_| result.is_ok()) {
            self.check_rules_once(name);
        }
        result
    }

    /// The lane of the pool that a call will probably use. One that waits for the hook must not hold up others.
    fn lane(&self, tool: &Tool, arguments: &Map<String, Value>) -> Option<Lane> {
        let name = arguments.get("connection").and_then(Value::as_str);
        let database =
            self.find_database(name).filter(|_| self.databases.len() == 1 || tool.takes_connection())?;
        database.pool().ok()?.lane().filter(|_| self.hook.url.is_none())
    }

    /// A call's reply as its tool set words it, and whether that is an error.
    pub fn worded(&self, result: Result<String>) -> std::result::Result<String, String> {
        result.or_else(|failure| {
            let text = failure.text(self.budget.max_result_bytes - 10);
            match (self.tool_set, failure.cause) {
                (ToolSet::EasyMysql, Cause::Held { id, about, .. }) => {
                    Ok(tools::held_reply(&id, about, &text))
                }
                (ToolSet::SqliteFiles, _) => Err(format!("Error: {text}")),
                _ => Err(text),
            }
        })
    }

    /// Warns of rules that match nothing, once a connection has been used.
    fn check_rules_once(&self, name: &str) {
        let found = self.databases.iter().zip(&self.rule_checks).find(|(database, _)| database.name == name);
        let Some((database, once)) = found.filter(|(database, _)| !database.policy.rules.is_empty()) else {
            return;
        };
        once.call_once(|| {
            let (database, call) = (database.clone(), Arc::new(Call::new(self.budget, Record::default())));
            let watched = call.clone();
            let work = workers::spawn(move || {
                for (rule, pattern) in
                    database.read(&call, |link| Ok(link.guard().unmatched()?)).unwrap_or_default()
                {
                    tracing::warn!(
                        "connection `{}`: `{pattern}` in {} matches nothing; is it a typo?",
                        database.name,
                        rule.name()
                    );
                }
                Ok(())
            });
            supervise_in_background(watched, work);
        });
    }

    /// Keeps closing the connections that have been idle for long. It never completes.
    pub async fn keep_tidy(service: impl Fn() -> Arc<Self>) {
        loop {
            let limits = service()
                .databases
                .iter()
                .filter_map(|database| Some(database.pool().ok()?.limits.idle_limit))
                .min();
            tokio::time::sleep(limits.unwrap_or(Duration::MAX).min(Duration::from_secs(60))).await;
            service().close_idle(false).await;
        }
    }

    /// Closes connections that have been idle for long or, with `all`, every idle one.
    pub async fn close_idle(&self, all: bool) {
        self.kept.drop_expired();
        let databases = self.databases.clone();
        let closing = workers::spawn(move || databases.iter().for_each(|database| database.close_idle(all)));
        let _ = timeout(Duration::from_millis(200), closing).await;
    }
}
