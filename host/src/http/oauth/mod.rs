//! The built-in OAuth 2.1 authorization server.

mod clients;
mod consent;
mod github;
mod tokens;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, Request},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
pub use tokens::caller_of;

use super::{
    Server,
    callers::{READ, WRITE, first_scopes},
    edge::Visit,
    endpoint::not_found,
};

/// What a person has allowed a client.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Grant {
    client_id: String,
    principal: String,
    may_write: bool,
    resource: String,
    /// For a sign-in by password, a mark of that password.
    password: String,
}

/// An authorization request that has been checked.
#[derive(Clone, Serialize, Deserialize)]
struct Asked {
    grant: Grant,
    redirect_uri: String,
    state: Option<String>,
    challenge: String,
}

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/oauth/register", post(clients::register))
        .route("/oauth/authorize", get(consent::show).post(consent::answer))
        .route("/oauth/github/callback", get(github::callback))
        .route("/oauth/token", post(tokens::token))
        .route("/oauth/revoke", post(tokens::revoke))
        .route_layer(middleware::from_fn(only_if_on))
        .layer(DefaultBodyLimit::max(32 << 10))
        .route("/.well-known/oauth-protected-resource", get(resource_metadata))
        .route("/.well-known/oauth-protected-resource/mcp", get(resource_metadata))
}

async fn only_if_on(Extension(visit): Extension<Visit>, request: Request, next: Next) -> Response {
    if visit.site.config.login().is_some() {
        next.run(request).await
    } else {
        not_found().await.into_response()
    }
}

async fn resource_metadata(Extension(visit): Extension<Visit>) -> Response {
    let config = &visit.site.config;
    let Some(issuer) = config.login().map(|_| &visit.base).or(config.oidc_issuer.as_ref()) else {
        return not_found().await.into_response();
    };
    Json(json!({
        "resource": visit.resource(),
        "resource_name": "sqldock",
        "authorization_servers": [issuer],
        "scopes_supported": first_scopes(&visit.site),
        "bearer_methods_supported": ["header"],
    }))
    .into_response()
}

async fn server_metadata(Extension(Visit { base, .. }): Extension<Visit>) -> Response {
    Json(json!({
        "issuer": base,
        "authorization_endpoint": format!("{base}/oauth/authorize"),
        "token_endpoint": format!("{base}/oauth/token"),
        "registration_endpoint": format!("{base}/oauth/register"),
        "revocation_endpoint": format!("{base}/oauth/revoke"),
        "scopes_supported": [READ, WRITE],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "token_endpoint_auth_methods_supported": clients::AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": clients::AUTH_METHODS,
        "code_challenge_methods_supported": ["S256"],
        "authorization_response_iss_parameter_supported": true,
        "client_id_metadata_document_supported": true,
    }))
    .into_response()
}

/// Whether a `resource` parameter, if there is one, names this server.
fn is_own_resource(visit: &Visit, resource: Option<&str>) -> bool {
    resource.map(|resource| resource.trim_end_matches('/')).is_none_or(|resource| {
        [&visit.base, &visit.resource()].iter().any(|own| own.eq_ignore_ascii_case(resource))
    })
}
