//! What can be done with a database. Tools and terminal commands only map their arguments onto these.

pub mod advice;
pub mod batch;
mod batch_log;
pub mod catalog;
pub mod explain;
pub mod export;
pub mod import;
pub mod joins;
mod plan;
pub mod profile;
pub mod query;
pub mod ranking;
mod scoped;
pub mod search;
pub mod transaction;
pub mod write;

pub use batch_log::remove_old_logs;
pub use scoped::{Scope, Totals};
use serde_json::Value;
use sqldock_plugin_api::Cell;

/// JSON values, ready to be bound.
pub struct Params<'a> {
    given: &'a [Value],
    texts: Vec<String>,
}

impl<'a> Params<'a> {
    pub fn new(given: &'a [Value]) -> Self {
        Self {
            given,
            texts: given
                .iter()
                .filter(|value| value.is_array() || value.is_object())
                .map(Value::to_string)
                .collect(),
        }
    }

    pub fn cells(&self) -> Vec<Cell<'_>> {
        let mut texts = self.texts.iter();
        let cells = self.given.iter().map(|value| match value {
            Value::Null => Cell::Null,
            Value::Bool(value) => Cell::Bool(*value),
            // Any other number keeps the digits that it was sent with.
            Value::Number(number) => number.as_i64().map_or_else(|| Cell::number(number.as_str()), Cell::Int),
            Value::String(text) => Cell::text(text),
            Value::Array(_) | Value::Object(_) => {
                texts.next().map_or(Cell::Null, |json| Cell::Json(json.as_bytes().into()))
            }
        });
        cells.collect()
    }
}
