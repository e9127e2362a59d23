//! What this process has done lately: its metrics, and its last calls. Both outlive a reload.

use std::{collections::VecDeque, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{audit::Record, failure::Failure};

const KEPT_CALLS: usize = 1_000;
const KEPT_SQL_CHARS: usize = 2_000;

static ACTIVITY: OnceLock<Activity> = OnceLock::new();

/// No label is a connection's name or a caller's, since every caller may read the metrics.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Activity {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    turned_away: Family<Labels<1>, Counter>,
    recent: Mutex<VecDeque<Past>>,
}

/// A call that has ended. It holds no more than the audit log does.
#[derive(Clone)]
pub struct Past {
    pub at: jiff::Timestamp,
    pub record: Record,
    pub took: Duration,
    /// `ok`, `held`, `refused` or `error`.
    pub outcome: &'static str,
    pub summary: Option<String>,
}

/// Starts keeping track, which only a server with someone to tell needs.
pub fn tracked() -> &'static Activity {
    ACTIVITY.get_or_init(|| {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        let (calls, seconds, turned_away) =
            (Family::default(), Family::new_with_constructor(histogram), Family::default());
        let mut registry = Registry::with_prefix("sqldock");
        registry.register("calls", "Tool calls that have ended", calls.clone());
        registry.register("call_seconds", "How long tool calls took", seconds.clone());
        registry.register("requests_refused", "HTTP requests that reached no tool", turned_away.clone());
        Activity { registry, calls, seconds, turned_away, recent: Mutex::default() }
    })
}

pub fn note(record: &Record, took: Duration, failure: Option<&Failure>, with_sql: bool) {
    let Some(activity) = ACTIVITY.get() else { return };
    let outcome = match failure.map(Failure::rule) {
        None => "ok",
        Some(Some("approval")) => "held",
        Some(Some(_)) => "refused",
        Some(None) => "error",
    };
    activity.calls.get_or_create(&[("tool", record.tool), ("outcome", outcome)]).inc();
    activity.seconds.get_or_create(&[("tool", record.tool)]).observe(took.as_secs_f64());
    let sql = record.sql.as_ref().filter(|_| with_sql).map(|sql| format!("{sql:.KEPT_SQL_CHARS$}"));
    let past = Past {
        at: jiff::Timestamp::now(),
        record: Record { sql, ..record.clone() },
        took,
        outcome,
        summary: failure.map(Failure::summary),
    };
    let mut recent = activity.recent.lock();
    recent.truncate(KEPT_CALLS - 1);
    recent.push_front(past);
}

impl Activity {
    pub fn turned_away(&self, reason: &'static str) {
        self.turned_away.get_or_create(&[("reason", reason)]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    /// The newest first.
    pub fn recent(&self) -> Vec<Past> {
        self.recent.lock().iter().cloned().collect()
    }
}
