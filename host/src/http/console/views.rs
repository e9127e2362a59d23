//! The console's pages.

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{HOME, Operator};
use crate::{
    activity::Past,
    approvals::Held,
    drivers::Found,
    gate::SQL_MARK,
    http::pages,
    render::{counted, printable},
    service::Service,
    tools::rules_in_force,
};

const SHOWN_CALLS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    text: String,
    outcome: String,
}

pub fn sign_in(problem: Option<&str>) -> Response {
    let body = html! {
        h1 { "Console" }
        p.quiet { "For the operator of this server." }
        form method="post" { (pages::password_field()) (pages::problem(problem)) div.actions { button.primary { "Sign in" } } }
    };
    pages::card("Sign in", &body)
}

fn frame(operator: &Operator, title: &str, about: &str, body: &Markup) -> Response {
    let page = html! {
        header { div {
            p.brand { "sqldock" }
            nav {
                @for (name, path) in [("Approvals", HOME), ("Calls", "/console/calls"), ("Status", "/console/status")] {
                    a href=(path) aria-current=[(name == title).then_some("page")] { (name) }
                }
            }
            form method="post" action="/console/sign-out" { (form_key(operator)) button.plain { "Sign out" } }
        } }
        main { h1 { (title) } p.quiet { (about) } (body) }
    };
    pages::page(title, &page)
}

fn form_key(operator: &Operator) -> Markup {
    html! { input type="hidden" name="form_key" value=(operator.form_key); }
}

fn badge(word: &str) -> Markup {
    let tone = match word {
        "ok" | "open" | "approved" => "good",
        "held" | "pending" | "refused" => "warn",
        "error" | "unreachable" | "no driver" => "bad",
        _ => "",
    };
    html! { span class={ "badge " (tone) } { (word) } }
}

/// On a phone each row becomes a list, with the headings as its labels.
fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [Markup; N]>,
    if_empty: &str,
) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        div.panel.flush {
            @if rows.is_empty() { div.empty { (if_empty) } } @else {
                table {
                    thead { tr { @for heading in headings { th { (heading) } } } }
                    tbody { @for row in &rows { tr { @for (heading, cell) in headings.iter().zip(row) { td data-label=(heading) { div { (cell) } } } } } }
                }
            }
        }
    }
}

fn text(text: impl AsRef<str>) -> Markup {
    html! { (printable(text.as_ref(), usize::MAX)) }
}

pub fn approvals(operator: &Operator, open: &[Held], problem: Option<&str>) -> Response {
    let body = html! {
        (pages::problem(problem))
        @if open.is_empty() { div.panel.empty { "No command is waiting." } }
        @for held in open {
            @let mut lines = held.prompt.lines();
            @let heading = lines.next().unwrap_or_default();
            @let sql: Vec<_> = lines.clone().filter_map(|line| line.strip_prefix(SQL_MARK)).collect();
            article.panel {
                div.heading { (badge(&held.status)) strong { (text(&held.principal)) } small { (held.id) " · " (held.seconds_left) " s left" } }
                p.finding.quiet { (heading) }
                @if !sql.is_empty() { pre { (sql.join("\n")) } }
                @for line in lines.filter(|line| !line.starts_with(SQL_MARK)) { p.finding { (line) } }
                form.actions method="post" action=(HOME) {
                    (form_key(operator))
                    input type="hidden" name="id" value=(held.id);
                    @if held.status == "pending" { button.primary name="decision" value="approve" { "Approve" } }
                    button name="decision" value="reject" { "Reject" }
                }
            }
        }
    };
    frame(
        operator,
        "Approvals",
        "Commands that wait for a person. Once approved, the assistant can run one a single time.",
        &body,
    )
}

pub fn calls(operator: &Operator, recent: &[Past], filter: &Filter) -> Response {
    let wanted = filter.text.trim().to_lowercase();
    let fits = |past: &&Past| {
        let record = &past.record;
        let texts = [
            Some(record.principal.as_str()),
            Some(record.tool),
            record.command,
            record.connection.as_deref(),
            record.sql.as_deref(),
            past.summary.as_deref(),
        ];
        (filter.outcome.is_empty() || filter.outcome == past.outcome)
            && texts.into_iter().flatten().any(|text| text.to_lowercase().contains(&wanted))
    };
    let rows = recent.iter().filter(fits).take(SHOWN_CALLS).map(|Past { at, record, took, outcome, summary }| {
        let rows = record.affected_rows.or(record.rows).map(|rows| counted(rows, "row"));
        [
            text(at.strftime("%H:%M:%S").to_string()),
            text(&record.principal),
            text(record.connection.as_deref().unwrap_or("–")),
            html! { (record.tool) @if let Some(sql) = record.sql.as_deref().or(record.command) { code.quiet { (printable(sql, 400)) } } },
            html! { (badge(outcome)) @if let Some(detail) = summary.as_ref().or(rows.as_ref()) { small { (detail) } } },
            text(format!("{:.1}\u{a0}ms", took.as_secs_f64() * 1e3)),
        ]
    });
    let body = html! {
        form.filter {
            input type="search" name="text" value=(filter.text) placeholder="Caller, connection, tool or rule" aria-label="Text to find";
            select name="outcome" aria-label="Outcome" {
                option value="" { "Any outcome" }
                @for outcome in ["ok", "held", "refused", "error"] { option selected[filter.outcome == outcome] { (outcome) } }
            }
            button { "Filter" }
        }
        (table(["Time (UTC)", "Caller", "Connection", "Call", "Outcome", "Took"], rows, "No call to show."))
    };
    frame(
        operator,
        "Calls",
        "The latest calls to this process, newest first. The audit log has them all.",
        &body,
    )
}

pub fn status(operator: &Operator, service: &Service, drivers: &[Found]) -> Response {
    let connections = service.databases.iter().map(|database| {
        let status = html! { (badge(database.status())) @if let Err(failure) = database.pool() { small { (failure.message) } } };
        let name = html! { strong { (text(&database.name)) } @if let Some(about) = &database.description { small { (text(about)) } } };
        let place = html! { (database.engine) code.quiet { (text(&database.place)) } };
        [name, place, text(database.policy.access.name()), text(rules_in_force(database).as_deref().unwrap_or("none")), status]
    });
    let drivers = drivers.iter().map(|found| {
        let manifest = &found.driver.manifest;
        [
            html! { strong { (text(&manifest.name)) } },
            text(&manifest.version),
            text(found.capabilities()),
            html! { code { (text(found.place())) } },
        ]
    });
    let body = html! {
        h2 { "Connections" }
        (table(["Name", "Database", "Access", "Data rules", "State"], connections, ""))
        h2 { "Drivers" }
        (table(["Name", "Version", "Capabilities", "Library"], drivers, "No driver was found."))
    };
    frame(
        operator,
        "Status",
        concat!("sqldock ", env!("CARGO_PKG_VERSION"), ". A connection opens when it is first used."),
        &body,
    )
}
