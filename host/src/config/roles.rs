//! Roles: what some callers of the HTTP server may see and do. A role only narrows.

use std::time::Duration;

use sqldock_plugin_api::Capability;
use sqldock_policy::{Access, Rules};

use super::{Approval, Budget, ConnectionConfig, Result, Setting, connection::Draft};
use crate::spelling::advice;

/// The keys that mean what they do for a connection.
const SHARED_KEYS: &[&str] = &[
    "access",
    "schemas",
    "allow_tables",
    "deny_tables",
    "hidden_columns",
    "masked_columns",
    "max_affected_rows",
    "approval",
];
const MEMBER_KINDS: &[&str] = &["token", "github", "user", "group"];

#[derive(Clone)]
pub struct Role {
    pub name: String,
    pub members: Vec<String>,
    /// None for all.
    pub connections: Option<Vec<String>>,
    pub access: Access,
    pub rules: Rules,
    pub budget: Budget,
    pub max_affected_rows: Option<u64>,
    pub approval: Approval,
    pub max_calls_per_minute: usize,
    place: String,
}

impl Role {
    /// What every caller has where no role is defined.
    pub fn unlimited() -> Self {
        Self {
            name: String::new(),
            members: vec!["*".into()],
            connections: None,
            access: Access::Admin,
            rules: Rules::default(),
            budget: Budget {
                max_rows: usize::MAX,
                max_result_bytes: usize::MAX,
                max_cell_chars: usize::MAX,
                timeout: Duration::MAX,
                max_bytes_per_day: u64::MAX,
            },
            max_affected_rows: None,
            approval: Approval::Never,
            max_calls_per_minute: usize::MAX,
            place: String::new(),
        }
    }

    pub(super) fn read(table: &Setting) -> Result<Self> {
        // It also names the role's own folder for files.
        if table.key.is_empty() || !table.key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
            return Err(table.error("a role's name is made of letters, digits, `_` and `-`"));
        }
        let (mut role, mut draft) = (
            Self {
                name: table.key.clone(),
                members: Vec::new(),
                place: table.place.clone(),
                ..Self::unlimited()
            },
            Draft::default(),
        );
        for setting in table.entries()? {
            match setting.key.as_str() {
                "members" => role.members = setting.list()?,
                "connections" => role.connections = Some(setting.list()?),
                "max_calls_per_minute" => role.max_calls_per_minute = setting.number(1..=usize::MAX)?,
                "allow_tables" | "schemas" if setting.list()?.is_empty() => {
                    return Err(setting.error(
                        "an empty list would allow everything; to shut its members out, give them no role",
                    ));
                }
                key if Budget::KEYS.contains(&key) => role.budget.set(&setting)?,
                key if SHARED_KEYS.contains(&key) => draft.set(&setting, true)?,
                key => {
                    let known =
                        [&["members", "connections", "max_calls_per_minute"], SHARED_KEYS, Budget::KEYS]
                            .concat();
                    return Err(setting.error(&format!("unknown key for a role; {}", advice(key, known))));
                }
            }
        }
        let is_valid = |member: &&String| {
            member
                .split_once(':')
                .map_or(["*", "bearer", "password"].contains(&member.as_str()), |(kind, _)| {
                    MEMBER_KINDS.contains(&kind)
                })
        };
        if let Some(odd) = role.members.iter().find(|member| !is_valid(member)) {
            return Err(table.error(&format!("the member `{odd}` is none of token:NAME, github:LOGIN, user:NAME, group:NAME, bearer, password and *")));
        }
        Ok(Self {
            access: draft.access.unwrap_or(role.access),
            approval: draft.approval.unwrap_or(role.approval),
            max_affected_rows: draft.max_affected_rows.filter(|most| *most > 0),
            rules: draft.rules,
            ..role
        })
    }

    /// Whether it lists a caller who goes by any of these names.
    pub fn has(&self, names: &[String]) -> bool {
        // A name in another case must not fall through to a wider role. Only a provider's opaque ids differ by case.
        let is = |member: &String, name: &String| {
            member == name
                || ((member.starts_with("github:") || member.starts_with("token:") || member.contains('@'))
                    && member.eq_ignore_ascii_case(name))
        };
        self.members.iter().any(|member| member == "*" || names.iter().any(|name| is(member, name)))
    }

    pub(super) fn check(&self, all: &[ConnectionConfig]) -> Result<()> {
        let known = || all.iter().map(|connection| connection.name.as_str());
        if self.connections.as_ref().is_some_and(Vec::is_empty) {
            return Err(format!(
                "{}: `connections` is empty; to shut its members out, give them no role",
                self.place
            ));
        }
        if let Some(odd) = self
            .connections
            .iter()
            .flatten()
            .find(|name| !all.is_empty() && !known().any(|known| known == *name))
        {
            return Err(format!("{}: there is no connection `{odd}`; {}", self.place, advice(odd, known())));
        }
        let mut seen = all.iter().filter(|connection| {
            self.connections.as_ref().is_none_or(|names| names.contains(&connection.name))
        });
        match seen.find(|connection| {
            !self.rules.is_empty()
                && connection.driver.as_ref().is_ok_and(|driver| !driver.manifest.has(Capability::DataRules))
        }) {
            Some(weak) => Err(format!(
                "{}: it has data rules, which the {} driver cannot uphold",
                self.place, weak.engine
            )),
            None => Ok(()),
        }
    }
}
