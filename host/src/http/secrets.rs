//! Tokens, codes and sessions in the state store. Each is random, and only its hash is kept.

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use sqldock_plugin_api::Cell;

use super::endpoint::Refusal;
use crate::{
    config::HttpConfig,
    failure::Result,
    state::{Store, now, random_hex},
};

/// Longer than anything in a family lives.
const REVOKED_SECONDS: i64 = 100 * 24 * 3600;

/// A sort of secret. Its prefix is part of what is hashed, so one sort can never pass for another.
#[derive(Clone, Copy)]
pub struct Sort {
    pub prefix: &'static str,
    pub seconds: i64,
}

/// A secret that is known, and neither expired nor revoked.
pub struct Known<T> {
    pub data: T,
    /// What is revoked along with it.
    pub family: String,
}

pub struct Secrets(pub Arc<Store>);

impl Secrets {
    /// Makes a secret that stands for `data`. Without a family it starts one of its own.
    pub fn issue(&self, sort: Sort, family: Option<&str>, data: &impl Serialize) -> Result<String> {
        let secret = format!("{}{}", sort.prefix, random_hex(32)?);
        let hash = HttpConfig::hash(&secret);
        self.0.change("DELETE FROM sqldock_secrets WHERE expires_at < ?", &[Cell::Int(now())])?;
        self.put(&hash, family.unwrap_or(&hash), &serde_json::json!(data).to_string(), sort.seconds)
            .map(|()| secret)
    }

    fn put(&self, hash: &str, family: &str, data: &str, seconds: i64) -> Result<()> {
        let row = [Cell::text(hash), Cell::text(family), Cell::text(data), Cell::Int(now() + seconds)];
        self.0
            .change("INSERT INTO sqldock_secrets VALUES (?, ?, ?, 0, ?) ON CONFLICT DO NOTHING", &row)
            .map(drop)
    }

    pub fn find<T: DeserializeOwned>(&self, sort: Sort, secret: &str) -> Result<Option<Known<T>>> {
        if !secret.starts_with(sort.prefix) {
            return Ok(None);
        }
        let sql = "SELECT data, family FROM sqldock_secrets s WHERE hash = ? AND expires_at > ? \
                   AND NOT EXISTS (SELECT 1 FROM sqldock_secrets WHERE hash = 'revoked ' || s.family)";
        let rows = self.0.rows(sql, &[Cell::text(&HttpConfig::hash(secret)), Cell::Int(now())])?;
        Ok(rows.first().and_then(|row| {
            Some(Known { data: serde_json::from_str(row.str(0)).ok()?, family: row.text(1) })
        }))
    }

    /// Uses up a secret. Of all who try, in any process, one gets true.
    pub fn spend(&self, secret: &str) -> Result<bool> {
        Ok(self.0.change(
            "UPDATE sqldock_secrets SET used = 1 WHERE hash = ? AND used = 0",
            &[Cell::text(&HttpConfig::hash(secret))],
        )? == 1)
    }

    pub fn prolong(&self, secret: &str, seconds: i64) -> Result<()> {
        let hash = HttpConfig::hash(secret);
        let params = [Cell::Int(now() + seconds), Cell::text(&hash)];
        self.0.change("UPDATE sqldock_secrets SET expires_at = ? WHERE hash = ?", &params).map(drop)
    }

    /// Leaves a mark, so that a member that is being issued at this moment is revoked too.
    pub fn revoke(&self, family: &str) -> Result<()> {
        self.put(&format!("revoked {family}"), "", "", REVOKED_SECONDS)
    }

    /// Counts an attempt at something, and refuses it if the client has made more than `most` in `seconds`. It is
    /// counted before it is judged, so that attempts in parallel gain nothing.
    pub fn attempt(
        &self,
        what: &str,
        client: &str,
        most: u64,
        seconds: i64,
    ) -> std::result::Result<String, Refusal> {
        let (family, id) = (format!("{what} {client}"), format!("attempt {}", random_hex(16)?));
        let within = |most: u64| {
            let rows = self.0.rows(
                "SELECT count(*) FROM sqldock_secrets WHERE family = ? AND expires_at > ?",
                &[Cell::text(&family), Cell::Int(now())],
            )?;
            let message = format!("Too many attempts. Try again in {} minutes.", seconds / 60);
            if rows.first().and_then(|row| row.count(0)) <= Some(most) {
                Ok(())
            } else {
                Err(Refusal::too_many("throttled", message, seconds.unsigned_abs()))
            }
        };
        // A client that is already over adds no more rows.
        within(most - 1)?;
        self.put(&id, &family, "", seconds)?;
        within(most).map(|()| id)
    }

    /// Checks a password against its hash. Only wrong ones count towards the limit.
    pub fn check_password(
        &self,
        what: &str,
        client: &str,
        given: &str,
        hash: Option<&str>,
    ) -> std::result::Result<bool, Refusal> {
        let attempt = self.attempt(what, client, 10, 15 * 60)?;
        let right = hash == Some(&HttpConfig::hash(given.trim()));
        if right {
            self.0.change("DELETE FROM sqldock_secrets WHERE hash = ?", &[Cell::text(&attempt)])?;
        }
        Ok(right)
    }
}

/// A short mark of a password's hash, kept with what it has opened, so that a new password closes all that.
/// It is too short to help anyone who reads the store to guess the password.
pub fn mark_of(password_hash: Option<&str>) -> String {
    HttpConfig::hash(password_hash.unwrap_or_default())[..6].to_owned()
}
