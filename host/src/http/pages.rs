//! What all pages share. maud escapes every value, and the pages run no script and load nothing from elsewhere.

use axum::{
    http::header,
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};

use super::{blocking, endpoint::Refusal};

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With no referrer at all, browsers would also send no Origin with a form.
    (header::REFERRER_POLICY, "same-origin"),
];

pub async fn style() -> Response {
    ([(header::CONTENT_TYPE, "text/css"), (header::CACHE_CONTROL, "max-age=300")], include_str!("style.css"))
        .into_response()
}

pub fn page(title: &str, body: &Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · sqldock" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
            }
            body { (body) }
        }
    };
    (HEADERS, Html(page.into_string())).into_response()
}

/// A page with one small panel.
pub fn card(title: &str, body: &Markup) -> Response {
    page(title, &html! { main.narrow { p.brand { "sqldock" } section.panel { (body) } } })
}

pub fn password_field() -> Markup {
    html! { label.field { "Password" input type="password" name="password" autocomplete="current-password" required autofocus; } }
}

pub fn problem(text: Option<&str>) -> Markup {
    html! { @if let Some(text) = text { p.problem role="alert" { (text) } } }
}

/// Makes a page on a thread that may block. A refusal becomes a page too.
pub async fn render(make: impl FnOnce() -> Result<Response, Refusal> + Send + 'static) -> Response {
    blocking(make).await.unwrap_or_else(|refusal| {
        let page = card("Stopped", &html! { h1 { "This cannot go on" } (problem(Some(&refusal.message))) });
        (refusal.status, page).into_response()
    })
}
