//! Bound values as query parameters, each with a type.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use sqldock_plugin_api::{Cell, Error, ErrorKind, Result};

use crate::api::{Api, items};

/// A value's `parameterType`, which is null if nothing shows it, and its `parameterValue`.
type Typed = (Value, Value);

fn unfit(message: &str) -> Error {
    Error::new(ErrorKind::Statement, message)
}

pub fn bind(mut query: Value, cells: &[Cell<'_>]) -> Result<Value> {
    let params = cells.iter().map(param).collect::<Result<Vec<_>>>()?;
    if let Some(first) = params.first() {
        query["parameterMode"] = if first.get("name").is_some() { "NAMED" } else { "POSITIONAL" }.into();
        query["queryParameters"] = params.into();
    }
    Ok(query)
}

fn param(cell: &Cell<'_>) -> Result<Value> {
    let value = match cell {
        Cell::Null => Value::Null,
        Cell::Bool(value) => (*value).into(),
        Cell::Int(value) => (*value).into(),
        Cell::Float(value) => json!({"type": "FLOAT64", "value": value.to_string()}),
        Cell::Text(text) => String::from_utf8_lossy(text).into(),
        Cell::Bytes(bytes) => json!({"type": "BYTES", "value": BASE64_STANDARD.encode(bytes)}),
        Cell::Number(json) | Cell::Json(json) => {
            serde_json::from_slice(json).map_err(|_| unfit("a parameter is not JSON"))?
        }
    };
    let (kind, content) = typed(&value)?;
    let mut param = json!({"parameterType": kind, "parameterValue": content});
    if let Some(name) = value.get("name").filter(|_| declared(&value).is_some()) {
        param["name"] = name.as_str().map(|name| name.trim_start_matches('@')).into();
    }
    Ok(param)
}

/// The value inside `{"name": .., "type": .., "value": ..}`. Any other object is a struct.
fn declared(value: &Value) -> Option<&Value> {
    let fields = value.as_object()?;
    let is_plain = fields.iter().all(|(key, value)| {
        key == "value" || (["name", "type"].contains(&key.as_str()) && value.is_string())
    });
    fields.get("value").filter(|_| is_plain && fields.len() > 1)
}

fn typed(value: &Value) -> Result<Typed> {
    if let Some(inner) = declared(value) {
        return value["type"]
            .as_str()
            .map_or_else(|| typed(inner), |name| as_type(&name.trim().to_uppercase(), inner));
    }
    match value {
        Value::Null => Ok((Value::Null, json!({"value": null}))),
        Value::Bool(_) => as_type("BOOL", value),
        Value::Number(number) => as_type(number_type(&number.to_string()), value),
        Value::String(_) => as_type("STRING", value),
        Value::Array(values) => {
            let (kinds, contents): (Vec<_>, Vec<_>) = values.iter().map(typed).collect::<Result<_>>()?;
            // Whole numbers may stand among others.
            let rank = |kind: &Value| {
                ["INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64"].iter().position(|name| kind["type"] == *name)
            };
            let kind = kinds.into_iter().filter(|kind| !kind.is_null()).max_by_key(rank);
            let kind = kind.map(|kind| json!({"type": "ARRAY", "arrayType": kind}));
            Ok((kind.unwrap_or_default(), json!({"arrayValues": contents})))
        }
        Value::Object(fields) => {
            let (mut kinds, mut contents) = (Vec::new(), Map::new());
            for (name, value) in fields {
                let (kind, content) = typed(value)?;
                kinds.push(json!({"name": name, "type": if kind.is_null() { json!({"type": "STRING"}) } else { kind }}));
                contents.insert(name.clone(), content);
            }
            Ok((json!({"type": "STRUCT", "structTypes": kinds}), json!({"structValues": contents})))
        }
    }
}

fn as_type(name: &str, value: &Value) -> Result<Typed> {
    let element = name.strip_prefix("ARRAY<").and_then(|rest| rest.strip_suffix('>'));
    let text = match value {
        _ if element.is_some() && !value.is_array() && !value.is_null() => {
            return Err(unfit("a parameter of an ARRAY type needs an array"));
        }
        _ if element.is_some() || (value.is_array() && name != "JSON") => {
            let element = element.unwrap_or(name);
            let contents = items(value)
                .iter()
                .map(|value| Ok(as_type(element, value)?.1))
                .collect::<Result<Vec<_>>>()?;
            return Ok((
                json!({"type": "ARRAY", "arrayType": {"type": element}}),
                json!({"arrayValues": contents}),
            ));
        }
        Value::Null => None,
        // Results show bytes in hex, and the API takes base64.
        Value::String(text)
            if name == "BYTES"
                && let Some(Ok(bytes)) = text.strip_prefix("\\x").map(hex::decode) =>
        {
            Some(BASE64_STANDARD.encode(bytes))
        }
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    Ok((json!({"type": name}), json!({"value": text})))
}

/// The narrowest type that holds these digits exactly. Each turns into a wider one where that is needed.
fn number_type(digits: &str) -> &'static str {
    let unsigned = digits.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    match (whole.len(), fraction.len()) {
        _ if digits.parse::<i64>().is_ok() => "INT64",
        _ if digits.contains(['e', 'E']) => "FLOAT64",
        (..=29, ..=9) => "NUMERIC",
        (..=38, ..=38) => "BIGNUMERIC",
        _ => "FLOAT64",
    }
}

/// Gives each NULL and empty array the type that its place in the statement needs, which a dry run without
/// parameters tells.
pub async fn type_nulls(api: &Api, mut query: Value) -> Value {
    if !items(&query["queryParameters"]).iter().any(|param| param["parameterType"].is_null()) {
        return query;
    }
    let mut params = query["queryParameters"].take();
    let job = api.dry_run(&query, api.settings.location.as_deref()).await.unwrap_or_default();
    let needed = items(&job["statistics"]["query"]["undeclaredQueryParameters"]);
    for (index, param) in params
        .as_array_mut()
        .into_iter()
        .flatten()
        .enumerate()
        .filter(|(_, param)| param["parameterType"].is_null())
    {
        let found = match param.get("name") {
            Some(name) => needed.iter().find(|known| known["name"] == *name),
            None => needed.get(index),
        };
        let guess = match param["parameterValue"].get("arrayValues") {
            Some(_) => json!({"type": "ARRAY", "arrayType": {"type": "STRING"}}),
            None => json!({"type": "STRING"}),
        };
        param["parameterType"] = found.map_or(guess, |known| known["parameterType"].clone());
    }
    query["queryParameters"] = params;
    query
}
