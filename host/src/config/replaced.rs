//! The settings that go with the tool sets of other servers.

use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqldock_policy::Access;

use super::{Builder, Environment, Result, Setting, ToolSet, connection::file_url};

const SWITCH: &[(&str, bool)] = &[("true 1 yes", true), ("false 0 no", false)];

impl Builder<'_> {
    /// Sets each general key from its variable of easy-mysql-mcp, whose name follows `MYSQL_`.
    fn set_from(&mut self, environment: &Environment, names: &[(&str, &str)]) -> Result<()> {
        names
            .iter()
            .filter_map(|(name, key)| Some(environment.setting("mysql", name)?.renamed(key)))
            .try_for_each(|setting| self.set(&setting))
    }

    /// These hold with any tools, since a safeguard that is set must not go unnoticed.
    pub(super) fn read_easy_mysql_keys(&mut self, environment: &Environment) -> Result<()> {
        self.set_from(
            environment,
            &[
                ("policy_hook", "policy_hook"),
                ("approval_ttl_seconds", "approval_ttl_seconds"),
                ("mcp_allow_tables", "allow_tables"),
                ("mcp_deny_tables", "deny_tables"),
                ("batch_max_size", "batch_size"),
                ("log_path", "log_dir"),
            ],
        )
    }

    /// Adds the connection that the tool set brings along.
    pub(super) fn add_for_tool_set(&mut self, environment: &Environment) -> Result<()> {
        match (ToolSet::of(self.config.tools.as_ref()), self.config.allow_dirs.first().cloned()) {
            (ToolSet::SqliteFiles, None) => {
                Err("the tools sqlite-files need --allow-dir, a folder whose files they may open".into())
            }
            (ToolSet::SqliteFiles, Some(_))
                if self.drafts.iter().any(|draft| draft.url.is_some() && draft.prefix.is_none()) =>
            {
                Err("the tools sqlite-files take a path in each call, and no connection".into())
            }
            (ToolSet::SqliteFiles, Some(folder)) => {
                // It is never opened: each call's file takes its settings.
                self.drafts.clear();
                let draft = self.draft("files");
                draft.access = Some(Access::ReadOnly);
                draft.set(&Setting::new("url", &file_url("sqlite", &folder.join("*")), "--allow-dir"), false)
            }
            (_, Some(_)) => Err("--allow-dir is only for --tools sqlite-files".into()),
            (ToolSet::EasyMysql, None) => self.add_easy_mysql(environment),
            (ToolSet::Native, None) => Ok(()),
        }
    }

    /// Containers and applications use these names too, so they count only with that tool set.
    fn add_easy_mysql(&mut self, environment: &Environment) -> Result<()> {
        let variable = |name: &str| environment.setting("mysql", name);
        let switch = |name: &str| variable(name).map(|setting| setting.choice(SWITCH)).transpose();
        self.set_from(
            environment,
            &[
                ("connection_limit", "pool_max"),
                ("max_idle", "pool_max_idle"),
                ("idle_timeout", "pool_idle_ms"),
            ],
        )?;
        let queue = variable("queue_limit")
            .map(|limit| limit.number(0..=usize::MAX))
            .transpose()?
            .filter(|limit| *limit > 0);
        self.config.pool.max_waiting = if switch("wait_for_connections")? == Some(false) {
            0
        } else {
            queue.unwrap_or(self.config.pool.max_waiting)
        };

        if variable("host").is_some() || self.drafts.is_empty() {
            let part = |name: &str| {
                environment.get(name).map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string())
            };
            let [Some(host), Some(user), Some(database)] =
                ["MYSQL_HOST", "MYSQL_USER", "MYSQL_DATABASE"].map(part)
            else {
                return Err(
                    "the tools easy-mysql need MYSQL_HOST, MYSQL_USER and MYSQL_DATABASE, or a connection"
                        .into(),
                );
            };
            let port = variable("port").map_or(Ok(3306), |port| port.number(1..=65_535))?;
            let url = format!(
                "mysql://{user}:{}@{host}:{port}/{database}",
                part("MYSQL_PASSWORD").unwrap_or_default()
            );
            self.add_shorthand(environment, "mysql", &Setting::new("url", &url, "MYSQL_HOST"))?;
        }
        let modes = [
            ("readonly read-only", Access::ReadOnly),
            ("readwrite", Access::ReadWrite),
            ("advanced", Access::Admin),
        ];
        let mode = variable("mcp_mode").map(|mode| mode.choice(&modes)).transpose()?;
        let mode = if switch("read_only")? == Some(true) { Some(Access::ReadOnly) } else { mode };
        variable("keep_alive_initial_delay").map(|delay| delay.number(0..=u32::MAX as usize)).transpose()?;
        let pause = match switch("enable_keep_alive")? {
            Some(false) => Some(Setting::new("", "0", "MYSQL_ENABLE_KEEP_ALIVE")),
            _ => variable("keep_alive_initial_delay").filter(|delay| delay.number(0..=0).is_err()),
        };
        let general = self.common.access;
        for draft in &mut self.drafts {
            // Of two settings, the stricter holds.
            draft.access = [draft.access.or(general), mode].into_iter().flatten().min();
            draft.options.extend(
                pause
                    .iter()
                    .filter(|_| draft.prefix.as_deref() == Some("mysql"))
                    .map(|pause| pause.renamed("keepalive_ms")),
            );
        }
        Ok(())
    }
}

/// Reads folders, which must exist, as their real paths.
pub fn folders(setting: &Setting) -> Result<Vec<PathBuf>> {
    let real = |text: String| {
        let path = Setting { value: super::setting::Value::Text(text), ..setting.clone() }.path()?;
        path.canonicalize()
            .ok()
            .filter(|path| path.is_dir())
            .ok_or_else(|| setting.error(&format!("{} is no folder", path.display())))
    };
    match setting.place.starts_with("--") {
        true => Ok(vec![real(setting.text()?)?]),
        false => setting.list()?.into_iter().map(real).collect(),
    }
}
