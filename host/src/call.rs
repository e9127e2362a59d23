//! One tool call: its deadline, its cancellation, and what is recorded of it.
//!
//! A worker thread runs the call, and the runtime watches it. This is what they share.

use std::{sync::Arc, time::Instant};

use parking_lot::{Mutex, MutexGuard};
use sqldock_plugin_api::Cancel;
use tokio::sync::watch;

use crate::{
    audit::Record,
    config::Budget,
    failure::{Cause, Failure, Result},
    pool::Slot,
    state::Store,
};

/// Why a call is being stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Timeout,
    Cancelled,
}

/// The connection that a call is using.
#[derive(Clone)]
pub struct Hold {
    pub canceller: Arc<dyn Cancel>,
    pub slot: Arc<Slot>,
}

struct State {
    deadline: Instant,
    stop: Option<Stop>,
    hold: Option<Hold>,
    /// What the caller must be told if the work is abandoned, once it has begun to write.
    at_stake: Option<String>,
}

/// How far long work has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
}

pub struct Call {
    pub started: Instant,
    pub budget: Budget,
    /// Where progress goes, if anyone is listening.
    pub progress: Option<watch::Sender<Progress>>,
    /// Where its caller's spending is counted, unless it is the host's own.
    pub store: Option<Arc<Store>>,
    state: Mutex<State>,
    record: Mutex<Record>,
}

impl Call {
    pub fn new(budget: Budget, record: Record) -> Self {
        let started = Instant::now();
        let state = State { deadline: started + budget.timeout, stop: None, hold: None, at_stake: None };
        Self {
            started,
            budget,
            progress: None,
            store: None,
            state: Mutex::new(state),
            record: Mutex::new(record),
        }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock()
    }

    pub fn deadline(&self) -> Instant {
        self.state.lock().deadline
    }

    /// Starts the time limit afresh. It is for one statement, or for a stall in long work.
    pub fn renew(&self) {
        self.state.lock().deadline = Instant::now() + self.budget.timeout;
    }

    /// Notes that long work has moved on.
    pub fn advance(&self, done: u64, total: Option<u64>) {
        self.renew();
        if let Some(progress) = &self.progress {
            progress.send_replace(Progress { done, total });
        }
    }

    /// Says what is in doubt from now on if the work never returns.
    pub fn put_at_stake(&self, doubt: String) {
        self.state.lock().at_stake = Some(doubt);
    }

    /// The answer for work that was stopped and has not returned.
    pub fn abandoned(&self, why: Stop) -> Failure {
        let doubt = self.state.lock().at_stake.clone();
        doubt.map_or_else(
            || self.failure(why),
            |doubt| Failure::new(Cause::Unknown, "the database stopped answering").note("Outcome", doubt),
        )
    }

    /// Marks the call as stopped, and gives the connection to cancel if it has one.
    pub fn stop(&self, why: Stop) -> Option<Hold> {
        let mut state = self.state.lock();
        state.stop.get_or_insert(why);
        state.hold.clone()
    }

    /// Fails if the call has been stopped.
    pub fn check(&self) -> Result<()> {
        self.state.lock().stop.map_or(Ok(()), |why| Err(self.failure(why)))
    }

    pub fn failure(&self, why: Stop) -> Failure {
        match why {
            Stop::Cancelled => Failure::new(Cause::Cancelled, "the call was stopped"),
            Stop::Timeout => {
                let message = format!(
                    "the call passed its time limit of {} ms (statement_timeout_ms), and was stopped",
                    self.budget.timeout.as_millis()
                );
                Failure::new(Cause::Timeout, message)
                    .hint("narrow the query; sql_explain shows what it scans")
            }
        }
    }

    /// Notes the connection in use, unless the call has been stopped.
    pub fn hold(&self, hold: Hold) -> Result<()> {
        let mut state = self.state.lock();
        state.stop.map_or(Ok(()), |why| Err(self.failure(why)))?;
        state.hold = Some(hold);
        Ok(())
    }

    /// Forgets the connection, and says whether a cancel may have been aimed at it. Such a connection is
    /// never reused, so a late cancel cannot hit another caller's statement.
    pub fn release(&self) -> bool {
        let mut state = self.state.lock();
        state.hold.take().is_some() && state.stop.is_some()
    }
}
