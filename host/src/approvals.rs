//! Commands that wait for a person.
//!
//! A command goes from `pending` to `approved`, `rejected` or `cancelled`, and from `approved` to `used`. Each
//! step is one conditional UPDATE, so it happens once however many processes race. Only a transport's own
//! question to the person, or the terminal, calls [`Approvals::decide`]; no tool does.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use sqldock_plugin_api::{Cell, Row};

use crate::{
    failure::{Failure, Result},
    gate::Ask,
    state::{Store, now, random_hex},
};

/// So that one caller cannot bury a person in requests.
const MAX_PENDING: usize = 100;
const KEPT_SECONDS: i64 = 24 * 3600;
const FIELDS: &str =
    "SELECT id, principal, connection, tool, prompt, status, expires_at, fingerprint, created_at, about";

#[derive(Clone)]
pub struct Approvals {
    pub store: Arc<Store>,
    pub ttl: Duration,
}

#[derive(Clone, Debug)]
pub struct Held {
    pub id: String,
    pub principal: String,
    pub connection: String,
    pub tool: String,
    /// What the person is shown.
    pub prompt: String,
    pub status: String,
    pub seconds_left: i64,
    /// What the hook was told of it, with `createdAt` and `expiresAt`.
    pub about: Value,
    fingerprint: String,
}

impl Held {
    fn of(row: &Row) -> Self {
        let seconds_left = row.count(6).unwrap_or(0) as i64 - now();
        let expired = seconds_left <= 0 && ["pending", "approved"].contains(&row.str(5));
        let status = if expired { "expired".into() } else { row.text(5) };
        let mut about: Map<String, Value> = serde_json::from_str(row.str(9)).unwrap_or_default();
        for (key, column) in [("createdAt", 8), ("expiresAt", 6)] {
            let time =
                jiff::Timestamp::from_second(row.count(column).unwrap_or(0) as i64).unwrap_or_default();
            about.insert(key.into(), format!("{time:.3}").into());
        }
        Self {
            about: about.into(),
            id: row.text(0),
            principal: row.text(1),
            connection: row.text(2),
            tool: row.text(3),
            prompt: row.text(4),
            status,
            seconds_left,
            fingerprint: row.text(7),
        }
    }
}

impl Approvals {
    /// Stores a command. Asking again for the same one gives the same id.
    pub fn hold(&self, principal: &str, tool: &str, arguments: &Value, ask: &Ask) -> Result<Held> {
        self.store.change(
            "DELETE FROM sqldock_approvals WHERE expires_at < ?",
            &[Cell::Int(now() - KEPT_SECONDS)],
        )?;
        let open = self.open(Some(principal))?;
        if let Some(same) =
            open.iter().find(|held| held.fingerprint == ask.fingerprint && held.status == "pending")
        {
            return Ok(same.clone());
        }
        if open.len() >= MAX_PENDING {
            return Err(Failure::refused("approval", format!("{MAX_PENDING} commands are waiting already"))
                .hint("cancel some with approval_cancel"));
        }
        let (id, arguments, about) =
            (format!("apv_{}", random_hex(8)?), arguments.to_string(), ask.about.to_string());
        let texts = [&id, principal, &ask.fingerprint, &ask.connection, tool, &arguments, &ask.prompt]
            .map(Cell::text);
        // The clock counts whole seconds, and the time given must not fall short.
        let rest = [Cell::Int(now()), Cell::Int(now() + self.ttl.as_secs() as i64 + 1), Cell::text(&about)];
        self.store.change(
            "INSERT INTO sqldock_approvals VALUES (?, ?, ?, ?, ?, ?, ?, 'pending', NULL, ?, ?, ?)",
            &[&texts[..], &rest].concat(),
        )?;
        Ok(self.get(&id, None)?.0)
    }

    /// The commands that are pending or approved: one caller's, or everyone's.
    pub fn open(&self, principal: Option<&str>) -> Result<Vec<Held>> {
        let whose = if principal.is_some() { "AND principal = ?" } else { "" };
        let sql = format!(
            "{FIELDS} FROM sqldock_approvals WHERE expires_at > ? AND status IN ('pending', 'approved') {whose} ORDER BY created_at, id"
        );
        let params: Vec<_> = [Cell::Int(now())].into_iter().chain(principal.map(Cell::text)).collect();
        Ok(self.store.rows(&sql, &params)?.iter().map(Held::of).collect())
    }

    /// A command with its arguments. Another caller's is as good as absent.
    pub fn get(&self, id: &str, principal: Option<&str>) -> Result<(Held, Map<String, Value>)> {
        let rows = self
            .store
            .rows(&format!("{FIELDS}, arguments FROM sqldock_approvals WHERE id = ?"), &[Cell::text(id)])?;
        let row = rows.iter().find(|row| principal.is_none_or(|principal| principal == row.str(1)));
        let row =
            row.ok_or_else(|| Failure::refused("approval", format!("there is no held command `{id}`")))?;
        Ok((Held::of(row), serde_json::from_str(row.str(10)).unwrap_or_default()))
    }

    /// Records a person's answer. With `owner`, only that caller's command can be decided.
    pub fn decide(&self, id: &str, owner: Option<&str>, approved: bool, by: &str) -> Result<Held> {
        match approved {
            true => self.step(id, owner, "'pending'", "approved", by),
            false => self.step(id, owner, "'pending', 'approved'", "rejected", by),
        }
    }

    pub fn cancel(&self, id: &str, principal: &str) -> Result<Held> {
        self.step(id, Some(principal), "'pending', 'approved'", "cancelled", principal)
    }

    fn step(&self, id: &str, owner: Option<&str>, from: &str, to: &str, by: &str) -> Result<Held> {
        let (held, _) = self.get(id, owner)?;
        let sql = format!(
            "UPDATE sqldock_approvals SET status = ?, decided_by = ? WHERE id = ? AND expires_at > ? AND status IN ({from})"
        );
        match self.store.change(&sql, &[Cell::text(to), Cell::text(by), Cell::text(id), Cell::Int(now())])? {
            0 => Err(not_usable(&self.get(id, owner)?.0)),
            _ => Ok(held),
        }
    }

    /// Uses up an approval of exactly this command, and gives its id. With `id`, it must be that one.
    pub fn redeem(&self, principal: &str, fingerprint: &str, id: Option<&str>) -> Result<Option<String>> {
        let fits = |held: &Held| {
            held.status == "approved" && held.fingerprint == fingerprint && id.is_none_or(|id| id == held.id)
        };
        for held in self.open(Some(principal))?.into_iter().filter(fits) {
            let sql = "UPDATE sqldock_approvals SET status = 'used' WHERE id = ? AND expires_at > ? AND status = 'approved'";
            if self.store.change(sql, &[Cell::text(&held.id), Cell::Int(now())])? == 1 {
                return Ok(Some(held.id));
            }
        }
        match id.map(|id| self.get(id, Some(principal))).transpose()? {
            Some((held, _)) if held.status == "approved" => {
                Err(Failure::refused("approval", "what was approved is not what would run now")
                    .hint("send the command again"))
            }
            Some((held, _)) => Err(not_usable(&held)),
            None => Ok(None),
        }
    }
}

pub fn not_usable(held: &Held) -> Failure {
    let (state, hint) = match held.status.as_str() {
        "pending" => ("has not been approved yet", "ask the user to approve it; you cannot"),
        "approved" => ("is approved already", "approval_run runs it"),
        "used" => ("has been run already", "an approval is good for one run"),
        "rejected" => ("was rejected", "do not try it again unless the user asks"),
        "cancelled" => ("was cancelled", "send the command again if it is still wanted"),
        _ => ("has expired", "send the command again if it is still wanted"),
    };
    Failure::refused("approval", format!("the command {} {state}", held.id)).hint(hint)
}
