//! For a driver on an async client. It needs the feature `tokio`.

use std::{ops::Deref, sync::Arc, time::Duration};

use tokio::{runtime::Runtime, sync::SetOnce};

use crate::{Cancel, Error, ErrorKind, Level, Result, log};

/// How long a cancelled connection has to answer.
const GRACE: Duration = Duration::from_secs(2);

/// One connection's runtime, which runs on the thread that calls. Since 1.1.
pub struct Blocking {
    runtime: Runtime,
    cancelled: Arc<SetOnce<()>>,
}

impl Blocking {
    /// Starts one.
    pub fn new() -> Result<Self> {
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            cancelled: Arc::default(),
        })
    }

    /// Runs `work`, but gives up soon after a cancel: a stalled server must not keep a thread for ever.
    pub fn finish<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let given_up = async {
            self.cancelled.wait().await;
            tokio::time::sleep(GRACE).await;
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                done = work => Ok(done),
                () = given_up => Err(Error::new(ErrorKind::Connection, "the server stopped answering")),
            }
        })
    }

    /// Has [`finish`](Self::finish) give up after `limit`, until [`settle`](Self::settle). It is for the first queries
    /// of a connection, which the host cannot cancel yet.
    pub fn limit_opening(&self, limit: Duration) {
        let alarm = self.cancelled.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(limit).await;
            let _ = alarm.set(());
        });
    }

    /// Ends that limit.
    pub fn settle(&mut self) {
        self.cancelled = Arc::default();
    }

    /// A canceller that runs `stop` on a runtime of its own.
    pub fn canceller(&self, stop: impl AsyncFn() + Send + Sync + 'static) -> Box<dyn Cancel> {
        let cancelled = self.cancelled.clone();
        Box::new(move || {
            let _ = cancelled.set(());
            match Self::new() {
                Ok(own) => own.block_on(stop()),
                Err(error) => log(Level::Warn, &format!("could not cancel a statement: {error}")),
            }
        })
    }
}

impl Deref for Blocking {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}
