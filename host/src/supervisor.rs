//! Stops a call that passes its deadline or is cancelled.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    call::{Call, Stop},
    failure::{Failure, Result},
    workers,
};

/// How long each attempt to cancel is given. The first may arrive just before its statement starts. After
/// the last, the connection is abandoned and the caller gets an answer.
const CANCEL_WAITS_MS: [u64; 4] = [30, 70, 200, 700];

/// Waits for a call's work, and stops it at its deadline or when it is cancelled.
pub async fn supervise<T>(
    call: &Call,
    mut work: impl Future<Output = Option<Result<T>>> + Unpin,
    cancelled: impl Future<Output = ()>,
) -> Result<T> {
    let ended = |result: Option<Result<T>>| {
        result.unwrap_or_else(|| Err(Failure::host("the call failed inside sqldock")))
    };
    let overdue = async {
        // Long work moves its deadline on as it makes progress.
        while Instant::now() < call.deadline().into() {
            sleep_until(call.deadline().into()).await;
        }
    };
    let why = tokio::select! {
        biased;
        result = &mut work => return ended(result),
        () = cancelled => Stop::Cancelled,
        () = overdue => Stop::Timeout,
    };
    for wait in CANCEL_WAITS_MS {
        let hold = call.stop(why);
        if let Some(hold) = hold.clone() {
            workers::spawn_urgent(move || hold.canceller.cancel());
        }
        match timeout(Duration::from_millis(wait), &mut work).await {
            Ok(result) => return ended(result),
            // It is still connecting, and will go no further.
            Err(_) if hold.is_none() => break,
            Err(_) => {}
        }
    }
    if let Some(hold) = call.stop(why) {
        tracing::warn!("a connection ignored its cancel, and was abandoned");
        hold.slot.abandon();
    }
    Err(call.abandoned(why))
}

/// The same for the host's own work, which no caller waits on or can cancel.
pub fn supervise_in_background(
    call: Arc<Call>,
    work: impl Future<Output = Option<Result<()>>> + Unpin + Send + 'static,
) {
    workers::in_background(async move { drop(supervise(&call, work, std::future::pending()).await) });
}
