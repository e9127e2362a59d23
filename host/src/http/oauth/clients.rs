//! Clients: those that register, and those whose id is the URL of a document about them.

use axum::{Extension, Json, body::Bytes, http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::{
    config::HttpConfig,
    http::{blocking, edge::Visit, endpoint::Refusal, secrets::Sort},
    outbound::{HTTP, PUBLIC_HTTP, json_of},
    state::{now, random_hex},
};

pub const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];
/// Anyone may register, so a client that is never given a token is soon forgotten.
const REGISTERED: Sort = Sort { prefix: "sqi_", seconds: 7 * 24 * 3600 };
pub const USED_CLIENT_SECONDS: i64 = 365 * 24 * 3600;
/// Editors that take their answer through a scheme of their own.
const EDITOR_SCHEMES: [&str; 4] = ["cursor", "vscode", "vscode-insiders", "windsurf"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Client {
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
    token_endpoint_auth_method: Option<String>,
    secret_hash: Option<String>,
}

fn may_redirect_to(uri: &str) -> bool {
    Url::parse(uri).is_ok_and(|url| {
        let private_scheme = EDITOR_SCHEMES.contains(&url.scheme()) || url.scheme().contains('.');
        (HttpConfig::is_safe(&url) || private_scheme)
            && url.fragment().is_none()
            && url.username().is_empty()
            && url.password().is_none()
    })
}

impl Client {
    /// A redirect must be one of its own to the letter, but a program on loopback picks its port each time.
    pub fn redirects_to(&self, uri: &str) -> bool {
        let portless = |uri: &str| {
            let mut url =
                Url::parse(uri).ok().filter(|url| url.scheme() == "http" && HttpConfig::is_loopback(url))?;
            url.set_port(None).ok().map(|()| url)
        };
        may_redirect_to(uri)
            && self
                .redirect_uris
                .iter()
                .any(|own| own == uri || portless(own).is_some_and(|own| Some(own) == portless(uri)))
    }
}

pub async fn register(Extension(visit): Extension<Visit>, body: Bytes) -> Result<impl IntoResponse, Refusal> {
    let invalid = |why: &str| Refusal::bad("invalid_client_metadata", why);
    let mut client: Client =
        serde_json::from_slice(&body).map_err(|_| invalid("expected a JSON object with redirect_uris"))?;
    if client.redirect_uris.is_empty() || !client.redirect_uris.iter().all(|uri| may_redirect_to(uri)) {
        return Err(Refusal::bad(
            "invalid_redirect_uri",
            "each redirect must be https, on loopback, or of an app's own scheme",
        ));
    }
    let method = client.token_endpoint_auth_method.get_or_insert("none".into()).clone();
    if !AUTH_METHODS.contains(&method.as_str()) {
        return Err(invalid("this token_endpoint_auth_method is not supported"));
    }
    let secret = (method != "none").then(|| random_hex(32)).transpose()?;
    client.secret_hash = secret.as_deref().map(HttpConfig::hash);
    let mut answer = json!({
        "client_id_issued_at": now(), "redirect_uris": client.redirect_uris, "token_endpoint_auth_method": method,
        "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
    });
    if let Some(name) = &client.client_name {
        answer["client_name"] = name.as_str().into();
    }
    if let Some(secret) = secret {
        (answer["client_secret"], answer["client_secret_expires_at"]) = (secret.into(), 0.into());
    }
    answer["client_id"] = blocking(move || {
        visit.site.secrets.attempt("register", &visit.client, 200, 3600)?;
        Ok(visit.site.secrets.issue(REGISTERED, None, &client)?)
    })
    .await?
    .into();
    Ok((StatusCode::CREATED, Json(answer)))
}

pub fn find(visit: &Visit, id: &str) -> Result<Client, Refusal> {
    let Ok(url) = Url::parse(id) else {
        let known = visit.site.secrets.find(REGISTERED, id)?.map(|known| known.data);
        return known.ok_or_else(|| {
            Refusal::bad(
                "invalid_client",
                "This client is not registered here. Connect again from the start.",
            )
        });
    };
    let private = visit.site.config.oauth_private_origins.contains(&url.origin().ascii_serialization());
    let well_formed = url.as_str() == id
        && url.path() != "/"
        && url.fragment().is_none()
        && url.username().is_empty()
        && url.password().is_none();
    let unusable = || {
        Refusal::bad(
            "invalid_client",
            "The client's id must be a public https URL of a document that describes it.",
        )
    };
    if !well_formed || (url.scheme() != "https" && !private) {
        return Err(unusable());
    }
    visit.site.secrets.attempt("fetch", &visit.client, 200, 600)?;
    let document = json_of(if private { &HTTP } else { &PUBLIC_HTTP }.get(id).call())
        .filter(|document| document["client_id"] == id);
    let client = document.and_then(|document| Client::deserialize(document).ok());
    client
        .filter(|client| client.client_name.is_some())
        .map(|client| Client { secret_hash: None, ..client })
        .ok_or_else(unusable)
}

/// Checks a client's secret, if it was given one. A client with a document is a public one.
pub fn authenticate(visit: &Visit, id: &str, secret: Option<&str>) -> Result<(), Refusal> {
    let fits =
        |client: Client| client.secret_hash.is_none() || client.secret_hash == secret.map(HttpConfig::hash);
    match Url::parse(id).is_ok()
        || visit.site.secrets.find(REGISTERED, id)?.is_some_and(|known| fits(known.data))
    {
        true => Ok(()),
        false => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "invalid_client",
            "the client is unknown, or its secret is wrong",
        )),
    }
}
