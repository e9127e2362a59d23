//! The operator's console. It has a password and a cookie of its own, and never looks at a bearer token.

mod views;

use std::sync::Arc;

use axum::{
    Extension, Form, Router,
    extract::{DefaultBodyLimit, Query, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use serde::Deserialize;

use super::{
    Server, blocking,
    edge::{Visit, cookie_in},
    endpoint::Refusal,
    pages::render,
    secrets::{Sort, mark_of},
};
use crate::{activity, config::HttpConfig};

const SESSION: Sort = Sort { prefix: "sqs_", seconds: 8 * 3600 };
const COOKIE: &str = "sqldock_console";
const HOME: &str = "/console";
const SIGN_IN: &str = "/console/sign-in";

/// Someone who has signed in.
#[derive(Clone)]
struct Operator {
    /// What each of their forms must send back, which another site cannot know.
    form_key: String,
    family: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    password: String,
    form_key: String,
    id: String,
    decision: String,
}

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(HOME, get(approvals).post(decide))
        .route("/console/calls", get(calls))
        .route("/console/status", get(status))
        .route("/console/sign-out", post(sign_out))
        .route_layer(middleware::from_fn(signed_in))
        .route(SIGN_IN, get(async || views::sign_in(None)).post(sign_in))
        .route_layer(middleware::from_fn(only_if_on))
        .layer(DefaultBodyLimit::max(8 << 10))
}

async fn only_if_on(
    Extension(visit): Extension<Visit>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match visit.site.config.console_password {
        Some(_) => Ok(next.run(request).await),
        None => Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "not_found",
            "the console is off; set MCP_CONSOLE_PASSWORD",
        )),
    }
}

async fn signed_in(
    Extension(visit): Extension<Visit>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let secret = cookie_in(request.headers(), COOKIE).unwrap_or_default();
    let operator = blocking(move || {
        let session = visit
            .site
            .secrets
            .find::<String>(SESSION, &secret)?
            .filter(|session| session.data == mark_of(visit.site.config.console_password.as_deref()));
        Ok(session.map(|session| Operator {
            form_key: HttpConfig::hash(&format!("form {secret}")),
            family: session.family,
        }))
    });
    let Some(operator) = operator.await? else { return Ok(Redirect::to(SIGN_IN).into_response()) };
    request.extensions_mut().insert(operator);
    Ok(next.run(request).await)
}

impl Operator {
    fn check(&self, fields: &Fields) -> Result<(), Refusal> {
        match HttpConfig::hash(&fields.form_key) == HttpConfig::hash(&self.form_key) {
            true => Ok(()),
            false => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "stale_form",
                "This form is out of date. Open the console again.",
            )),
        }
    }
}

async fn sign_in(Extension(visit): Extension<Visit>, Form(fields): Form<Fields>) -> Response {
    render(move || {
        let (secrets, password) = (&visit.site.secrets, visit.site.config.console_password.as_deref());
        if !secrets.check_password("console", &visit.client, &fields.password, password)? {
            return Ok(
                (StatusCode::UNAUTHORIZED, views::sign_in(Some("That is not the password."))).into_response()
            );
        }
        let cookie =
            visit.cookie(COOKIE, &secrets.issue(SESSION, None, &mark_of(password))?, HOME, SESSION.seconds);
        Ok(([(header::SET_COOKIE, cookie)], Redirect::to(HOME)).into_response())
    })
    .await
}

async fn sign_out(
    Extension(visit): Extension<Visit>,
    Extension(operator): Extension<Operator>,
    Form(fields): Form<Fields>,
) -> Response {
    render(move || {
        operator.check(&fields)?;
        visit.site.secrets.revoke(&operator.family)?;
        Ok(([(header::SET_COOKIE, visit.cookie(COOKIE, "", HOME, 0))], Redirect::to(SIGN_IN)).into_response())
    })
    .await
}

async fn approvals(Extension(visit): Extension<Visit>, Extension(operator): Extension<Operator>) -> Response {
    render(move || Ok(views::approvals(&operator, &visit.site.service.approvals.open(None)?, None))).await
}

async fn decide(
    Extension(visit): Extension<Visit>,
    Extension(operator): Extension<Operator>,
    Form(fields): Form<Fields>,
) -> Response {
    render(move || {
        operator.check(&fields)?;
        let service = &visit.site.service;
        Ok(match service.decide(&fields.id, None, fields.decision == "approve", "console") {
            Ok(()) => Redirect::to(HOME).into_response(),
            Err(failure) => (
                StatusCode::CONFLICT,
                views::approvals(&operator, &service.approvals.open(None)?, Some(&failure.message)),
            )
                .into_response(),
        })
    })
    .await
}

async fn calls(Extension(operator): Extension<Operator>, Query(filter): Query<views::Filter>) -> Response {
    views::calls(&operator, &activity::tracked().recent(), &filter)
}

async fn status(
    State(server): State<Arc<Server>>,
    Extension(visit): Extension<Visit>,
    Extension(operator): Extension<Operator>,
) -> Response {
    views::status(&operator, &visit.site.service, &server.drivers)
}
