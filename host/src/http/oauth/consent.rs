//! The authorization endpoint: a page on which a person signs in and says what a client may do.
//!
//! The form posts back to the same URL, so nothing is stored until the person has answered.

use axum::{
    Extension, Form,
    extract::Query,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;
use url::Url;

use super::{
    Asked, Grant,
    clients::{self, Client},
    github, is_own_resource, tokens,
};
use crate::{
    config::{HttpConfig, Login},
    http::{
        callers::WRITE,
        edge::Visit,
        endpoint::Refusal,
        pages::{self, render},
        secrets::mark_of,
    },
    render::printable,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    response_type: String,
    client_id: String,
    redirect_uri: Option<String>,
    scope: String,
    state: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    resource: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    decision: String,
    password: String,
    write: Option<String>,
}

impl Asked {
    /// Sends the browser back to the client with a code or an error.
    pub(super) fn redirect(&self, visit: &Visit, key: &str, value: &str) -> Response {
        let Ok(mut url) = Url::parse(&self.redirect_uri) else {
            return StatusCode::BAD_REQUEST.into_response();
        };
        url.query_pairs_mut()
            .append_pair(key, value)
            .extend_pairs(self.state.iter().map(|state| ("state", state)))
            .append_pair("iss", &visit.base);
        Redirect::to(url.as_str()).into_response()
    }
}

/// Checks a request, and hands it to `then`. Until the redirect is known to be the client's, an error is shown
/// here and not sent anywhere.
fn checked(
    visit: &Visit,
    request: &Request,
    then: impl FnOnce(Asked, Client) -> Result<Response, Refusal>,
) -> Result<Response, Refusal> {
    let client = clients::find(visit, &request.client_id)?;
    let redirect_uri = request
        .redirect_uri
        .clone()
        .or_else(|| client.redirect_uris.first().filter(|_| client.redirect_uris.len() == 1).cloned());
    let redirect_uri = redirect_uri.filter(|uri| client.redirects_to(uri)).ok_or_else(|| {
        Refusal::bad("invalid_request", "The address to return to is not one of this client's.")
    })?;
    let grant =
        Grant { client_id: request.client_id.clone(), resource: visit.resource(), ..Grant::default() };
    let asked = Asked {
        grant,
        redirect_uri,
        state: request.state.clone(),
        challenge: request.code_challenge.clone(),
    };
    let errors = [
        (request.response_type != "code", "unsupported_response_type"),
        (request.code_challenge_method != "S256" || request.code_challenge.len() != 43, "invalid_request"),
        (!is_own_resource(visit, request.resource.as_deref()), "invalid_target"),
    ];
    match errors.into_iter().find(|(applies, _)| *applies) {
        Some((_, error)) => Ok(asked.redirect(visit, "error", error)),
        None => then(asked, client),
    }
}

pub async fn show(Extension(visit): Extension<Visit>, Query(request): Query<Request>) -> Response {
    let wants_write = request.scope.split(' ').any(|scope| scope == WRITE);
    render(move || {
        checked(&visit, &request, |asked, client| Ok(form(&visit, &asked, &client, wants_write, None)))
    })
    .await
}

pub async fn answer(
    Extension(visit): Extension<Visit>,
    Query(request): Query<Request>,
    Form(answer): Form<Answer>,
) -> Response {
    render(move || {
        checked(&visit, &request, |mut asked, client| {
            let config = &visit.site.config;
            asked.grant.may_write = answer.write.is_some();
            if answer.decision == "deny" {
                return Ok(asked.redirect(&visit, "error", "access_denied"));
            }
            if config.login() == Some(Login::GitHub) {
                return github::start(&visit, &asked);
            }
            if !visit.site.secrets.check_password(
                "sign-in",
                &visit.client,
                &answer.password,
                config.oauth_password.as_deref(),
            )? {
                let again =
                    form(&visit, &asked, &client, asked.grant.may_write, Some("That is not the password."));
                return Ok((StatusCode::UNAUTHORIZED, again).into_response());
            }
            (asked.grant.principal, asked.grant.password) =
                ("password".into(), mark_of(config.oauth_password.as_deref()));
            tokens::send_code(&visit, &asked)
        })
    })
    .await
}

fn form(visit: &Visit, asked: &Asked, client: &Client, write: bool, problem: Option<&str>) -> Response {
    let name = printable(client.client_name.as_deref().unwrap_or("An unnamed client"), 80);
    let host = |url: &str| Url::parse(url).ok().and_then(|url| Some((url.host_str()?.to_owned(), url)));
    let returns_to = match host(&asked.redirect_uri) {
        Some((host, url)) if HttpConfig::is_loopback(&url) => format!("a program on this computer ({host})"),
        Some((host, url)) if url.scheme() == "https" => host,
        _ => {
            format!("the app that opens {}: links", asked.redirect_uri.split(':').next().unwrap_or_default())
        }
    };
    let by_github = visit.site.config.login() == Some(Login::GitHub);
    let body = html! {
        h1 { "Connect " bdi { (name) } "?" }
        p.quiet { "It asks to use the databases on this server. Go on only if you have just started this yourself." }
        dl {
            dt { "You return to" } dd { strong { (returns_to) } }
            dt { "Its name" }
            dd { @if let Some((host, _)) = host(&asked.grant.client_id) { "Published by " strong { (host) } } @else { "Chosen by itself, and not checked" } }
        }
        form method="post" {
            label.choice { input type="checkbox" checked disabled; span { "Read data" small { "Within the rules that the operator has set" } } }
            @if visit.site.service.writes() {
                label.choice { input type="checkbox" name="write" checked[write]; span { "Change data" small { "Where the operator allows writes" } } }
            }
            @if !by_github { (pages::password_field()) }
            (pages::problem(problem))
            div.actions {
                button.primary name="decision" value="allow" { @if by_github { "Allow with GitHub" } @else { "Allow" } }
                button name="decision" value="deny" formnovalidate { "Deny" }
            }
        }
    };
    pages::card("Connect", &body)
}
