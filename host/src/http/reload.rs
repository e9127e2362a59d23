//! Reads the settings again on SIGHUP, or when one of their files changes.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Server, site::Site};
use crate::{config::Config, workers};

const POLL: Duration = Duration::from_millis(300);

/// It never completes.
pub async fn watch(
    server: &Server,
    files: Vec<PathBuf>,
    reload: impl FnMut() -> Result<Config, String> + Send + 'static,
) {
    // Content is compared, since a mounted secret or an editor may replace a file in any way.
    let read = || files.iter().map(|file| std::fs::read(file).ok()).collect::<Vec<_>>();
    let (reload, mut applied, mut hangups) = (Arc::new(Mutex::new(reload)), read(), Hangups::new());
    let mut last_seen = applied.clone();
    loop {
        let signalled = tokio::time::timeout(POLL, hangups.next()).await.is_ok();
        let now = read();
        // A file that is half written may be valid and lack its rules, so a change must first stay still.
        let settled = std::mem::replace(&mut last_seen, now.clone()) == now;
        if !signalled && (!settled || now == applied) {
            continue;
        }
        applied = now;
        let (reload, old) = (reload.clone(), server.site());
        let site = workers::spawn(move || {
            let site = Site::new(reload.lock()()?)?;
            match site.config.listen == old.config.listen && site.tls.is_some() == old.tls.is_some() {
                true => Ok(site),
                false => Err("another address, or turning TLS on or off, needs a restart".to_owned()),
            }
        });
        match site.await.unwrap_or_else(|| Err("reading them failed".into())) {
            Ok(site) => {
                let old = std::mem::replace(&mut *server.site.write(), site);
                old.replaced.cancel();
                old.service.close_idle(true).await;
                let _ = std::io::Write::write_all(
                    &mut crate::stderr::Stderr,
                    b"sqldock: the settings were reloaded\n",
                );
            }
            Err(problem) => tracing::error!("the old settings stay: {problem}"),
        }
    }
}

struct Hangups(#[cfg(unix)] Option<tokio::signal::unix::Signal>);

impl Hangups {
    fn new() -> Self {
        Self(
            #[cfg(unix)]
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).ok(),
        )
    }

    async fn next(&mut self) {
        #[cfg(unix)]
        if let Some(signal) = &mut self.0 {
            signal.recv().await;
            return;
        }
        std::future::pending().await
    }
}
