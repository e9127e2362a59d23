//! The HTTP server: one endpoint for a team, with its sign-in and its console.

mod callers;
mod console;
mod edge;
mod endpoint;
mod identity_provider;
mod listener;
mod oauth;
mod pages;
mod reload;
mod secrets;
mod site;

use std::{path::PathBuf, sync::Arc};

use axum::{
    Router, middleware,
    routing::{any, get},
};
use parking_lot::RwLock;
use site::Site;
use tokio_util::sync::CancellationToken;

use crate::{activity, config::Config, drivers::Found, service::Service, workers};

/// What lasts as long as the process.
struct Server {
    /// Replaced whole by a reload. Each request takes it once, so narrowed rights apply from the next.
    site: RwLock<Arc<Site>>,
    drivers: Vec<Found>,
    /// Stops the calls that outlast a shutdown's patience.
    stopping: CancellationToken,
}

impl Server {
    fn site(&self) -> Arc<Site> {
        self.site.read().clone()
    }
}

/// Serves until `shutdown` completes. `reload` reads the settings again, whenever one of `files` changes.
pub async fn serve(
    config: Config,
    drivers: Vec<Found>,
    files: Vec<PathBuf>,
    reload: impl FnMut() -> Result<Config, String> + Send + 'static,
    shutdown: impl Future<Output = ()>,
) -> Result<(), String> {
    config.http.check_has_callers()?;
    activity::tracked();
    let server = Arc::new(Server {
        site: RwLock::new(Site::new(config)?),
        drivers,
        stopping: CancellationToken::new(),
    });
    let routes = Router::new()
        .route("/mcp", any(endpoint::mcp))
        .route("/metrics", get(endpoint::metrics))
        .route("/style.css", get(pages::style))
        .merge(oauth::routes())
        .merge(console::routes())
        .fallback(endpoint::not_found)
        .layer(middleware::from_fn_with_state(server.clone(), edge::check))
        // A load balancer asks by address, and learns nothing here.
        .route("/health", get(endpoint::health))
        .with_state(server.clone());
    let tidied = || {
        let site = server.site();
        site.seats
            .iter()
            .flat_map(|seat| [&seat.full, &seat.read_only])
            .for_each(|own| own.kept.drop_expired());
        site.service.clone()
    };
    let served = tokio::select! {
        served = listener::listen(&server, routes, shutdown) => served,
        () = reload::watch(&server, files, reload) => Ok(()),
        () = Service::keep_tidy(tidied) => Ok(()),
    };
    server.site().service.close_idle(true).await;
    served
}

/// Runs work that blocks, such as asking the state store.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, endpoint::Refusal> + Send + 'static,
) -> Result<T, endpoint::Refusal> {
    workers::spawn(work)
        .await
        .unwrap_or_else(|| Err(crate::failure::Failure::host("the request failed inside sqldock").into()))
}
