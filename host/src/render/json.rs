//! Cells as JSON, exact for a reader that parses numbers as doubles.

use serde_json::Value;
use sqldock_plugin_api::Cell;

use super::{cut, hex_cut};
use crate::config::Budget;

const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// Writes a cell, and returns whether it was cut.
pub fn write_cell(out: &mut Vec<u8>, cell: &Cell<'_>, max_chars: usize) -> bool {
    let mut number = |digits: &str| write_number(out, digits);
    match cell {
        Cell::Null => out.extend(b"null"),
        Cell::Bool(value) => out.extend(if *value { &b"true"[..] } else { b"false" }),
        Cell::Int(value) => number(itoa::Buffer::new().format(*value)),
        Cell::Float(value) => number(zmij::Buffer::new().format(*value)),
        Cell::Number(digits) => number(&String::from_utf8_lossy(digits)),
        Cell::Text(text) | Cell::Json(text) if let Ok(text) = str::from_utf8(text) => {
            return write_string(out, cut(text, max_chars));
        }
        Cell::Text(bytes) | Cell::Json(bytes) | Cell::Bytes(bytes) => {
            let (shown, more) = hex_cut(bytes, max_chars);
            return write_string(out, (&shown, more));
        }
    }
    false
}

fn write_number(out: &mut Vec<u8>, digits: &str) {
    let unsigned = digits.strip_prefix('-').unwrap_or(digits);
    // Zero-filled numbers, NaN and infinities are not JSON.
    let is_json = matches!(unsigned.as_bytes(), [b'0'] | [b'0', b'.' | b'e', ..] | [b'1'..=b'9', ..]);
    let exact = match unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        true => unsigned.parse::<u64>().is_ok_and(|value| value <= MAX_EXACT_INTEGER),
        false => unsigned.parse::<f64>().is_ok_and(f64::is_finite) && !unsigned.ends_with('.'),
    };
    if is_json && exact { out.extend(digits.bytes()) } else { _ = write_string(out, (digits, 0)) }
}

fn marked(shown: &str, more: usize) -> String {
    format!("{shown}…[+{more} chars]")
}

pub fn write_string(out: &mut Vec<u8>, (shown, more): (&str, usize)) -> bool {
    // Writing a string to a buffer cannot fail.
    let _ = if more == 0 {
        serde_json::to_writer(out, shown)
    } else {
        serde_json::to_writer(out, &marked(shown, more))
    };
    more > 0
}

/// Column names as an object's keys, which cannot repeat.
pub fn distinct_keys(names: &[&str]) -> Vec<String> {
    let mut taken = Vec::new();
    for name in names {
        let numbered =
            (2..).map(|number| format!("{name}_{number}")).filter(|key| !names.contains(&key.as_str()));
        taken.extend([(*name).to_owned()].into_iter().chain(numbered).find(|key| !taken.contains(key)));
    }
    taken
}

/// A document as text, with long strings cut and, if need be, items dropped from its longest lists.
pub fn fit(mut document: Value, budget: &Budget) -> String {
    let cells = cut_strings(&mut document, budget.max_cell_chars);
    let is_list = document.is_array();
    if cells > 0 && !is_list {
        document["cells_truncated"] = cells.into();
    }
    loop {
        let text = document.to_string();
        if text.len() <= budget.max_result_bytes || !shorten(&mut document) {
            return text;
        }
        match &mut document {
            // Shortening drops a list's end, and so its last mark.
            Value::Array(items) if items.len() > 4 => items
                .splice(
                    items.len() - 1..,
                    [serde_json::json!({"_truncated": "truncated by max_result_bytes"})],
                )
                .for_each(drop),
            Value::Array(_) => {
                return serde_json::json!([{"_truncated": "truncated by max_result_bytes"}]).to_string();
            }
            _ => (document["truncated"], document["truncated_by"]) = (true.into(), "bytes".into()),
        }
    }
}

fn children(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

fn cut_strings(value: &mut Value, max_chars: usize) -> usize {
    if let Value::String(text) = value
        && let (shown, more @ 1..) = cut(text, max_chars)
    {
        *text = marked(shown, more);
        return 1;
    }
    children(value).into_iter().map(|child| cut_strings(child, max_chars)).sum()
}

/// Makes the largest part of a value smaller, and returns whether it could.
fn shorten(value: &mut Value) -> bool {
    match value {
        Value::Array(items) if items.len() > 1 => items.truncate(items.len() * 3 / 4),
        Value::String(text) if text.len() > 200 => return cut_strings(value, 40) > 0,
        _ => {
            let mut parts = children(value);
            parts.sort_by_cached_key(|part| std::cmp::Reverse(part.to_string().len()));
            return parts.into_iter().any(shorten);
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_double_holds_is_a_number() {
        let cases = [
            (Cell::Int(1 << 53), "9007199254740992"),
            (Cell::Int((1 << 53) + 1), "\"9007199254740993\""),
            (Cell::number("18446744073709551615"), "\"18446744073709551615\""),
            (Cell::number("-1.5e+300"), "-1.5e+300"),
            (Cell::number("007"), "\"007\""),
            (Cell::number("NaN"), "\"NaN\""),
            (Cell::text("4.50"), "\"4.50\""),
        ];
        for (cell, expected) in cases {
            let mut out = Vec::new();
            write_cell(&mut out, &cell, 100);
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
