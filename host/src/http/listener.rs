//! Accepts connections, and ends them gently.

use std::{net::SocketAddr, pin::pin, time::Duration};

use axum::{Router, extract::Request};
use hyper::{body::Incoming, server::conn::http1, service::Service};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::{sleep, timeout},
};

use super::Server;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// For a request's headers, and so also for an idle connection. Selection balancers keep theirs for a minute.
const HEADER_LIMIT: Duration = Duration::from_secs(75);
/// How long calls may run on after a signal to stop.
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn listen(
    server: &Server,
    routes: Router,
    shutdown: impl Future<Output = ()>,
) -> Result<(), String> {
    let (wanted, scheme) =
        (server.site().config.listen, if server.site().tls.is_some() { "https" } else { "http" });
    let listener =
        TcpListener::bind(wanted).await.map_err(|error| format!("cannot listen on {wanted}: {error}"))?;
    let (graceful, mut shutdown) = (GracefulShutdown::new(), pin!(shutdown));
    // The signals are caught from the first wait on, and only then is the server announced.
    if timeout(Duration::ZERO, &mut shutdown).await.is_ok() {
        return Ok(());
    }
    eprintln!("sqldock: serving MCP at {scheme}://{}/mcp", listener.local_addr().unwrap_or(wanted));
    loop {
        let (socket, peer) = tokio::select! {
            () = &mut shutdown => break,
            accepted = listener.accept() => match accepted {
                Ok(accepted) => accepted,
                // As when descriptors have run out.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            },
        };
        let _ = socket.set_nodelay(true);
        let (tls, routes, watcher) = (server.site().tls.clone(), routes.clone(), graceful.watcher());
        tokio::spawn(async move {
            match tls {
                None => converse(socket, peer, routes, watcher).await,
                Some(tls) => {
                    if let Ok(Ok(socket)) = timeout(HANDSHAKE_LIMIT, tls.accept(socket)).await {
                        converse(socket, peer, routes, watcher).await;
                    }
                }
            }
        });
    }
    drop(listener);
    if timeout(PATIENCE, graceful.shutdown()).await.is_err() {
        server.stopping.cancel();
    }
    // A call whose client has gone needs a moment to stop its statement, and to be audited.
    sleep(Duration::from_millis(100)).await;
    let _ = timeout(Duration::from_millis(1_300), crate::service::all_ended()).await;
    Ok(())
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: SocketAddr,
    routes: Router,
    watcher: Watcher,
) {
    let routes = TowerToHyperService::new(routes);
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_LIMIT)
        .serve_connection(TokioIo::new(socket), service);
    if let Err(error) = watcher.watch(connection).await {
        tracing::debug!("a connection ended badly: {error}");
    }
}
