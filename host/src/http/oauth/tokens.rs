//! Codes and tokens. All that come of one consent are a family, and a replay of any of them revokes it.

use axum::{
    Extension, Form, Json,
    extract::rejection::FormRejection,
    http::{HeaderMap, header},
    response::Response,
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Asked, Grant, clients, is_own_resource};
use crate::{
    config::Login,
    http::{
        blocking,
        callers::{Caller, READ, WRITE},
        edge::Visit,
        endpoint::Refusal,
        secrets::{Known, Sort, mark_of},
    },
};

const CODE: Sort = Sort { prefix: "sqc_", seconds: 300 };
const ACCESS: Sort = Sort { prefix: "sqa_", seconds: 3600 };
const REFRESH: Sort = Sort { prefix: "sqr_", seconds: 30 * 24 * 3600 };

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    grant_type: String,
    client_id: String,
    client_secret: Option<String>,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    scope: Option<String>,
    resource: Option<String>,
    /// The one to revoke.
    token: String,
}

impl Grant {
    /// Whether it is for this server, and its person could still sign in under the present settings.
    fn holds(&self, visit: &Visit) -> bool {
        let config = &visit.site.config;
        self.resource == visit.resource()
            && match (config.login(), self.principal.strip_prefix("github:")) {
                (Some(Login::GitHub), Some(login)) => {
                    config.oauth_allowed_users.iter().any(|allowed| allowed == login)
                }
                (Some(Login::Password), None) => self.password == mark_of(config.oauth_password.as_deref()),
                _ => false,
            }
    }
}

pub fn caller_of(visit: &Visit, token: &str) -> Result<Option<Caller>, Refusal> {
    let grant = visit
        .site
        .secrets
        .find::<Grant>(ACCESS, token)?
        .map(|known| known.data)
        .filter(|grant| grant.holds(visit));
    Ok(grant.map(|grant| Caller {
        principal: grant.principal,
        groups: Vec::new(),
        may_write: grant.may_write,
    }))
}

pub(super) fn send_code(visit: &Visit, asked: &Asked) -> Result<Response, Refusal> {
    Ok(asked.redirect(visit, "code", &visit.site.secrets.issue(CODE, None, asked)?))
}

/// A request from a client that has proved who it is, in the form or in a header.
fn authenticated(
    visit: &Visit,
    headers: &HeaderMap,
    form: Result<Form<Request>, FormRejection>,
) -> Result<Request, Refusal> {
    let Form(mut request) =
        form.map_err(|_| Refusal::bad("invalid_request", "expected a form in which no field is repeated"))?;
    let basic = headers.get(header::AUTHORIZATION).and_then(|value| {
        String::from_utf8(STANDARD.decode(value.to_str().ok()?.strip_prefix("Basic ")?).ok()?).ok()
    });
    if let Some((id, secret)) = basic.as_ref().and_then(|pair| pair.rsplit_once(':')) {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        (request.client_id, request.client_secret) = (decode(id), Some(decode(secret)));
    }
    clients::authenticate(visit, &request.client_id, request.client_secret.as_deref()).map(|()| request)
}

pub async fn token(
    Extension(visit): Extension<Visit>,
    headers: HeaderMap,
    form: Result<Form<Request>, FormRejection>,
) -> Result<Json<Value>, Refusal> {
    blocking(move || exchange(&visit, &authenticated(&visit, &headers, form)?)).await.map(Json)
}

fn exchange(visit: &Visit, request: &Request) -> Result<Value, Refusal> {
    let secrets = &visit.site.secrets;
    if !is_own_resource(visit, request.resource.as_deref()) {
        return Err(Refusal::bad("invalid_target", "tokens are issued for this server only"));
    }
    let (presented, known) = match request.grant_type.as_str() {
        "authorization_code" => {
            let proves = |Known { data: asked, .. }: &Known<Asked>| {
                asked.challenge == URL_SAFE_NO_PAD.encode(Sha256::digest(&request.code_verifier))
                    && request.redirect_uri.as_ref().is_none_or(|uri| *uri == asked.redirect_uri)
            };
            let known = secrets.find::<Asked>(CODE, &request.code)?.filter(proves);
            (&request.code, known.map(|known| (known.data.grant, known.family)))
        }
        "refresh_token" => (
            &request.refresh_token,
            secrets.find::<Grant>(REFRESH, &request.refresh_token)?.map(|known| (known.data, known.family)),
        ),
        _ => return Err(Refusal::bad("unsupported_grant_type", "use authorization_code or refresh_token")),
    };
    let invalid = || Refusal::bad("invalid_grant", "the code or token is wrong, expired or used");
    let (grant, family) = known
        .filter(|(grant, _)| grant.client_id == request.client_id && grant.holds(visit))
        .ok_or_else(invalid)?;
    // A refresh may ask for less than was granted, never for more.
    let may_write = grant.may_write
        && request
            .scope
            .as_ref()
            .filter(|_| request.grant_type == "refresh_token")
            .is_none_or(|scope| scope.split(' ').any(|scope| scope == WRITE));
    if !secrets.spend(presented)? {
        secrets.revoke(&family)?;
        return Err(invalid());
    }
    secrets.prolong(&grant.client_id, clients::USED_CLIENT_SECONDS)?;
    Ok(json!({
        "access_token": secrets.issue(ACCESS, Some(&family), &Grant { may_write, ..grant.clone() })?,
        "refresh_token": secrets.issue(REFRESH, Some(&family), &grant)?,
        "token_type": "Bearer",
        "expires_in": ACCESS.seconds,
        "scope": if may_write { format!("{READ} {WRITE}") } else { READ.to_owned() },
    }))
}

/// An unknown token is no error, since the client could do nothing about it.
pub async fn revoke(
    Extension(visit): Extension<Visit>,
    headers: HeaderMap,
    form: Result<Form<Request>, FormRejection>,
) -> Result<(), Refusal> {
    blocking(move || {
        let (request, secrets) = (authenticated(&visit, &headers, form)?, &visit.site.secrets);
        let known = secrets.find::<Grant>(ACCESS, &request.token)?.or(secrets.find(REFRESH, &request.token)?);
        Ok(known
            .filter(|known| known.data.client_id == request.client_id)
            .map_or(Ok(()), |known| secrets.revoke(&known.family))?)
    })
    .await
}
