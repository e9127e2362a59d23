//! Schemas as resources. Each read is a tool call, so the same rules, hook and audit hold.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::{
    ErrorData,
    model::{
        CacheScope, CompleteRequestParams, CompletionInfo, ReadResourceResult, Resource, ResourceContents,
        ResourceTemplate,
    },
};
use serde_json::{Map, json};
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use crate::{
    failure::{Cause, Failure},
    service::{Request, Service},
    tools,
};

const SCHEME: &str = "sqldock://";

pub fn are_offered(service: &Service) -> bool {
    service.offers("tables_list") && service.offers("table_describe")
}

fn connections(service: &Service) -> impl Iterator<Item = &String> {
    service
        .databases
        .iter()
        .filter(|database| !database.saved_only && are_offered(service))
        .map(|database| &database.name)
}

/// One for each connection. Tables are left to the template, since there may be thousands.
pub fn list(service: &Service) -> Vec<Resource> {
    const ENCODED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    let resource = |name: &String| {
        Resource::new(
            format!("{SCHEME}{}/tables", utf8_percent_encode(name, ENCODED)),
            format!("Tables of {name}"),
        )
    };
    connections(service).map(resource).collect()
}

pub fn templates(service: &Service) -> Vec<ResourceTemplate> {
    let table = ResourceTemplate::new(
        format!("{SCHEME}{{connection}}/tables/{{table}}"),
        "A table's columns, keys and indexes",
    );
    Vec::from_iter(are_offered(service).then_some(table))
}

fn request(handler: &Handler, tool: &str, arguments: &[(&str, Option<&str>)]) -> Request {
    let arguments: Map<_, _> =
        arguments.iter().filter_map(|(name, value)| Some((name.to_string(), (*value)?.into()))).collect();
    handler.request(tool, arguments)
}

pub async fn read(
    handler: &Handler,
    uri: String,
    cancel: &CancellationToken,
) -> Result<ReadResourceResult, ErrorData> {
    let not_found = |message: String| ErrorData::resource_not_found(message, Some(json!({"uri": uri})));
    let parts = uri.strip_prefix(SCHEME).unwrap_or_default().splitn(3, '/');
    let parts: Vec<_> = parts.map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
    let request = match &parts[..] {
        [connection, kind] if kind == "tables" => {
            request(handler, "tables_list", &[("connection", Some(connection))])
        }
        [connection, kind, table] if kind == "tables" => {
            request(handler, "table_describe", &[("connection", Some(connection)), ("table", Some(table))])
        }
        _ => {
            return Err(not_found(format!(
                "a resource is {SCHEME}CONNECTION/tables or {SCHEME}CONNECTION/tables/TABLE"
            )));
        }
    };
    let text = handler.service.call(request, cancel.cancelled()).await.map_err(|failure: Failure| {
        let text = failure.text(handler.service.budget.max_result_bytes);
        let may_pass =
            matches!(failure.rule(), Some("pool_max_waiting" | "policy_hook" | "max_bytes_per_day"));
        if matches!(failure.cause, Cause::Arguments | Cause::Refused(_)) && !may_pass {
            not_found(text)
        } else {
            ErrorData::internal_error(text, None)
        }
    })?;
    Ok(ReadResourceResult::new(vec![ResourceContents::text(text, uri)])
        .with_ttl_ms(0)
        .with_cache_scope(CacheScope::Private))
}

/// Completes a `connection` or a `table`, for the template and for prompts.
pub async fn complete(
    handler: &Handler,
    asked: CompleteRequestParams,
    cancel: &CancellationToken,
) -> Result<CompletionInfo, ErrorData> {
    let typed = asked.argument.value.as_str();
    let mut values: Vec<String> = match asked.argument.name.as_str() {
        "connection" => {
            connections(&handler.service).filter(|name| name.starts_with(typed)).cloned().collect()
        }
        "table" => {
            let connection =
                asked.context.as_ref().and_then(|context| context.arguments.as_ref()?.get("connection"));
            let (schema, part) =
                typed.rsplit_once('.').map_or((None, typed), |(schema, part)| (Some(schema), part));
            let pattern = format!("%{part}%");
            let arguments = [
                ("connection", connection.map(String::as_str)),
                ("schema", schema),
                ("pattern", Some(&pattern)),
            ];
            let request =
                Request { variant: Some(&tools::TABLE_NAMES), ..request(handler, "tables_list", &arguments) };
            // While a person types, a half-written name is no error.
            let names = handler.service.call(request, cancel.cancelled()).await.unwrap_or_default();
            serde_json::from_str(&names).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let total = values.len();
    values.truncate(CompletionInfo::MAX_VALUES);
    let has_more = values.len() < total;
    CompletionInfo::with_pagination(values, u32::try_from(total).ok(), has_more)
        .map_err(|error| ErrorData::internal_error(error, None))
}
