//! What a statement may cost on an engine that charges by the byte: each caller's allowance for a day.
//!
//! The estimate is reserved before the statement runs, so calls that race cannot pass the limit together. It is
//! kept in the state store, which replicas share and which outlives a restart.

use sqldock_plugin_api::{Cell, ErrorKind, Outcome, bytes_in_words};

use crate::{
    call::Call,
    failure::{Failure, Result},
    state::{Store, now},
};

const DAY_SECONDS: i64 = 24 * 3600;

/// Bytes that are set aside for one statement.
pub struct Reservation<'c> {
    store: &'c Store,
    principal: String,
    day: i64,
    bytes: i64,
}

fn signed(bytes: u64) -> i64 {
    // Sums of these must not overflow in the store.
    bytes.min(1 << 60) as i64
}

/// Sets an estimate aside, unless the caller has no limit.
pub fn reserve(call: &Call, estimate: u64) -> Result<Option<Reservation<'_>>> {
    let limit = call.budget.max_bytes_per_day;
    let Some(store) = call.store.as_deref().filter(|_| limit < u64::MAX) else { return Ok(None) };
    let (principal, day, bytes) = (call.record().principal.clone(), now() / DAY_SECONDS, signed(estimate));
    let whose = [Cell::text(&principal), Cell::Int(day)];
    if store.change("INSERT INTO sqldock_usage VALUES (?, ?, 0) ON CONFLICT DO NOTHING", &whose)? == 1 {
        store.change("DELETE FROM sqldock_usage WHERE day < ?", &[Cell::Int(day - 1)])?;
    }
    let sql = "UPDATE sqldock_usage SET bytes = bytes + ? WHERE principal = ? AND day = ? AND bytes <= ?";
    if store.change(sql, &[Cell::Int(bytes), whose[0], whose[1], Cell::Int(signed(limit) - bytes)])? == 1 {
        return Ok(Some(Reservation { store, principal, day, bytes }));
    }
    let used = store.rows("SELECT bytes FROM sqldock_usage WHERE principal = ? AND day = ?", &whose)?;
    let used = used.first().and_then(|row| row.count(0)).unwrap_or(0);
    let [estimate, left, limit] = [estimate, limit.saturating_sub(used), limit].map(bytes_in_words);
    let message =
        format!("the statement would read {estimate}, and {left} of your {limit} for today is left");
    Err(Failure::refused("max_bytes_per_day", message)
        .hint("read fewer columns or partitions; the day starts anew at 00:00 UTC"))
}

impl Reservation<'_> {
    /// Puts what was charged in place of the estimate. A statement that broke off may be charged in full.
    pub fn settle(self, outcome: &sqldock_plugin_api::Result<Outcome>) {
        let billed = match outcome {
            Ok(outcome) => outcome.bytes_billed.map_or(self.bytes, signed),
            Err(error)
                if matches!(error.kind, ErrorKind::Interrupted | ErrorKind::Connection) && !error.not_run =>
            {
                self.bytes
            }
            Err(error) => error.bytes_billed.map_or(0, signed),
        };
        let params = [Cell::Int(billed - self.bytes), Cell::text(&self.principal), Cell::Int(self.day)];
        let sql = "UPDATE sqldock_usage SET bytes = bytes + ? WHERE principal = ? AND day = ?";
        if billed != self.bytes
            && let Err(failure) = self.store.change(sql, &params)
        {
            tracing::warn!("a statement stays charged at its estimate: {}", failure.message);
        }
    }
}
