//! Sign-in by GitHub. It comes after the consent page, since GitHub lets a person through without asking again.

use axum::{
    Extension,
    extract::Query,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;
use url::Url;

use super::{Asked, tokens};
use crate::{
    config::HttpConfig,
    failure::Failure,
    http::{
        edge::{Visit, cookie_in},
        endpoint::Refusal,
        pages::render,
        secrets::Sort,
    },
    outbound::{HTTP, json_of},
};

const UNDER_WAY: Sort = Sort { prefix: "sqg_", seconds: 600 };
const COOKIE: &str = "sqldock_github";
const CALLBACK: &str = "/oauth/github/callback";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Return {
    code: Option<String>,
    state: String,
}

fn web_url(config: &HttpConfig, path: &str) -> String {
    format!("{}{path}", config.github_url.as_deref().unwrap_or("https://github.com"))
}

/// The secret goes in a cookie and only its hash in the URL, so only the browser that consented can finish.
pub fn start(visit: &Visit, asked: &Asked) -> Result<Response, Refusal> {
    let config = &visit.site.config;
    visit.site.secrets.attempt("github", &visit.client, 100, 900)?;
    let secret = visit.site.secrets.issue(UNDER_WAY, None, asked)?;
    let (redirect, state) = (format!("{}{CALLBACK}", visit.base), HttpConfig::hash(&secret));
    let query = [
        ("client_id", config.github_client_id.as_deref().unwrap_or_default()),
        ("redirect_uri", &redirect),
        ("state", &state),
        ("allow_signup", "false"),
    ];
    let url = Url::parse_with_params(&web_url(config, "/login/oauth/authorize"), query)
        .map_err(|error| Failure::host(error.to_string()))?;
    Ok((
        [(header::SET_COOKIE, visit.cookie(COOKIE, &secret, CALLBACK, UNDER_WAY.seconds))],
        Redirect::to(url.as_str()),
    )
        .into_response())
}

pub async fn callback(
    Extension(visit): Extension<Visit>,
    headers: HeaderMap,
    Query(returned): Query<Return>,
) -> Response {
    render(move || {
        let stale = || {
            Refusal::bad(
                "invalid_request",
                "This sign-in has expired, or was started in another browser. Connect again from the start.",
            )
        };
        let secret = cookie_in(&headers, COOKIE)
            .filter(|secret| HttpConfig::hash(secret) == returned.state)
            .ok_or_else(stale)?;
        let mut asked: Asked = visit.site.secrets.find(UNDER_WAY, &secret)?.ok_or_else(stale)?.data;
        if !visit.site.secrets.spend(&secret)? {
            return Err(stale());
        }
        let Some(code) = returned.code else { return Ok(asked.redirect(&visit, "error", "access_denied")) };
        let login = login_of(&visit, &code).ok_or_else(|| {
            Refusal::new(StatusCode::BAD_GATEWAY, "server_error", "GitHub did not confirm the sign-in.")
        })?;
        if !visit.site.config.oauth_allowed_users.contains(&login) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "access_denied",
                format!("The GitHub account {login} is not allowed here. Ask the operator."),
            ));
        }
        asked.grant.principal = format!("github:{login}");
        tokens::send_code(&visit, &asked)
    })
    .await
}

/// GitHub's token is used for this one question, and never kept.
fn login_of(visit: &Visit, code: &str) -> Option<String> {
    let (config, redirect) = (&visit.site.config, format!("{}{CALLBACK}", visit.base));
    let form = [
        ("client_id", config.github_client_id.as_deref()?),
        ("client_secret", config.github_client_secret.as_deref()?),
        ("code", code),
        ("redirect_uri", &redirect),
    ];
    let granted = json_of(
        HTTP.post(web_url(config, "/login/oauth/access_token"))
            .header("Accept", "application/json")
            .send_form(form),
    )?;
    let user_url = config
        .github_url
        .as_ref()
        .map_or("https://api.github.com/user".into(), |server| format!("{server}/api/v3/user"));
    let user = json_of(
        HTTP.get(user_url)
            .header("Authorization", format!("Bearer {}", granted["access_token"].as_str()?))
            .call(),
    )?;
    user["login"].as_str().map(str::to_lowercase)
}
