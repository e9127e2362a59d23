//! The API's rows as cells. No number goes through a double.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, civil};
use serde_json::Value;
use sqldock_plugin_api::{Cell, Error, ErrorKind, Result, Sink};

use crate::{
    api::{count, items, text},
    schema::base_type,
};

const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// How to ask for timestamps so that none loses a digit. The default is a double.
pub fn format_option(fields: &Value) -> (&'static str, String) {
    fn has_picoseconds(fields: &Value) -> bool {
        items(fields)
            .iter()
            .any(|field| count(&field["timestampPrecision"]) > Some(6) || has_picoseconds(&field["fields"]))
    }
    match has_picoseconds(fields) {
        true => ("formatOptions.timestampOutputFormat", "ISO8601_STRING".into()),
        false => ("formatOptions.useInt64Timestamp", "true".into()),
    }
}

enum Datum<'v> {
    Null,
    Bool(bool),
    Number(&'v str),
    Text(Cow<'v, str>),
    Bytes(Vec<u8>),
}

struct Field<'f> {
    name: &'f str,
    kind: &'f str,
    repeated: bool,
    of_timestamps: bool,
    fields: Vec<Self>,
}

pub struct Decoder<'f>(Vec<Field<'f>>);

fn undecodable(what: &str) -> Error {
    Error::new(ErrorKind::Statement, format!("BigQuery sent {what} that cannot be read"))
}

impl<'f> Decoder<'f> {
    pub fn new(fields: &'f [Value]) -> Self {
        let field = |field: &'f Value| Field {
            name: text(&field["name"]),
            kind: base_type(field),
            repeated: field["mode"] == "REPEATED",
            of_timestamps: field["rangeElementType"]["type"] == "TIMESTAMP",
            fields: Self::new(items(&field["fields"])).0,
        };
        Self(fields.iter().map(field).collect())
    }

    /// Gives one row to the sink, and returns whether it wants more.
    pub fn deliver(&self, row: &Value, sink: &mut dyn Sink) -> Result<bool> {
        let data =
            paired(&self.0, row)?.map(|(field, value)| field.datum(value)).collect::<Result<Vec<_>>>()?;
        let cells = data.iter().map(|datum| match datum {
            Datum::Null => Cell::Null,
            Datum::Bool(value) => Cell::Bool(*value),
            Datum::Number(digits) => Cell::number(digits),
            Datum::Text(text) => Cell::text(text.as_ref()),
            Datum::Bytes(bytes) => Cell::bytes(bytes),
        });
        Ok(sink.row(&cells.collect::<Vec<_>>()))
    }
}

fn paired<'a, 'f>(
    fields: &'a [Field<'f>],
    row: &'a Value,
) -> Result<impl Iterator<Item = (&'a Field<'f>, &'a Value)>> {
    let values = Some(items(&row["f"]))
        .filter(|values| values.len() == fields.len())
        .ok_or_else(|| undecodable("a row"))?;
    Ok(fields.iter().zip(values.iter().map(|cell| &cell["v"])))
}

impl Field<'_> {
    /// An array or a struct is shown as JSON.
    fn datum<'v>(&self, value: &'v Value) -> Result<Datum<'v>> {
        if value.is_null() || !(self.repeated || self.kind == "STRUCT") {
            return self.scalar(value);
        }
        let mut json = String::new();
        self.write_json(value, self.repeated, &mut json)?;
        Ok(Datum::Text(json.into()))
    }

    fn scalar<'v>(&self, value: &'v Value) -> Result<Datum<'v>> {
        let text = match value {
            Value::Null => return Ok(Datum::Null),
            Value::String(text) => text.as_str(),
            _ => return Err(undecodable("a value")),
        };
        Ok(match self.kind {
            "BOOL" => Datum::Bool(text.parse().map_err(|_| undecodable("a boolean"))?),
            "INT64" | "FLOAT64" => Datum::Number(text),
            "BYTES" => Datum::Bytes(BASE64_STANDARD.decode(text).map_err(|_| undecodable("bytes"))?),
            "TIMESTAMP" => Datum::Text(timestamp(text)?.into()),
            "RANGE" if self.of_timestamps => {
                let ends = text.trim_matches(['[', ')']).split(", ");
                let ends = ends.map(|end| {
                    if ["UNBOUNDED", "NULL"].contains(&end) { Ok(end.to_owned()) } else { timestamp(end) }
                });
                Datum::Text(format!("[{})", ends.collect::<Result<Vec<_>>>()?.join(", ")).into())
            }
            _ => Datum::Text(text.into()),
        })
    }

    fn write_json(&self, value: &Value, repeated: bool, out: &mut String) -> Result<()> {
        let quoted = |text: &str| Value::from(text).to_string();
        if repeated && !value.is_null() {
            out.push('[');
            for (index, item) in items(value).iter().enumerate() {
                out.extend((index > 0).then_some(','));
                self.write_json(&item["v"], false, out)?;
            }
            out.push(']');
        } else if self.kind == "STRUCT" && !value.is_null() {
            out.push('{');
            for (index, (field, value)) in paired(&self.fields, value)?.enumerate() {
                out.extend([if index > 0 { "," } else { "" }, &quoted(field.name), ":"]);
                field.write_json(value, field.repeated, out)?;
            }
            out.push('}');
        } else {
            let is_exact = |digits: &str| match self.kind {
                "INT64" => digits.parse::<i64>().is_ok_and(|value| value.unsigned_abs() <= MAX_EXACT_INTEGER),
                _ => digits.parse::<f64>().is_ok_and(f64::is_finite),
            };
            *out += &match self.scalar(value)? {
                Datum::Null => "null".to_owned(),
                Datum::Bool(value) => value.to_string(),
                Datum::Number(digits) if is_exact(digits) => digits.to_owned(),
                Datum::Number(digits) => quoted(digits),
                Datum::Text(json) if self.kind == "JSON" => json.into_owned(),
                Datum::Text(text) => quoted(&text),
                Datum::Bytes(bytes) => quoted(&format!("\\x{}", hex::encode(bytes))),
            };
        }
        Ok(())
    }
}

/// As BigQuery casts it to a string. jiff's own timestamps end before 9999-12-31, which tables often hold.
fn timestamp(text: &str) -> Result<String> {
    let at =
        |micros| civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(SignedDuration::from_micros(micros)).ok();
    let iso = text.strip_suffix('Z').map(str::to_owned).or_else(|| Some(at(text.parse().ok()?)?.to_string()));
    iso.map(|iso| iso.replace('T', " ") + "+00").ok_or_else(|| undecodable("a timestamp"))
}
