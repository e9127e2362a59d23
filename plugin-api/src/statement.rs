//! A statement on its way in, and rows on their way out.

use abi_stable::{StableAbi, std_types::RSlice};
use serde::{Deserialize, Serialize};

use crate::{Column, Name};

/// One borrowed value: a cell of a result, or a bound parameter.
#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum Cell<'a> {
    /// SQL's NULL, and never a value that could not be decoded.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A double.
    Float(f64),
    /// An integer or a double as the engine spells it. As a parameter, any other JSON number.
    Number(RSlice<'a, u8>),
    /// Anything else as the engine's own client prints it, decimals and dates included. What is not
    /// UTF-8 is shown as bytes.
    Text(RSlice<'a, u8>),
    /// Bytes.
    Bytes(RSlice<'a, u8>),
    /// A parameter that was given as a JSON array or object, in JSON. Most drivers bind it as text.
    Json(RSlice<'a, u8>),
}

impl<'a> Cell<'a> {
    /// A [`Cell::Text`].
    pub fn text(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::Text(text.as_ref().into())
    }

    /// A [`Cell::Number`].
    pub fn number(digits: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::Number(digits.as_ref().into())
    }

    /// A [`Cell::Bytes`].
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

/// Takes a statement's result.
pub trait Sink {
    /// The column names: once, before any row, and also when no row follows.
    fn columns(&mut self, names: &[&str]);

    /// One row. On `false` the driver stops the statement, if it is a read, and returns `Ok`.
    fn row(&mut self, cells: &[Cell<'_>]) -> bool;
}

/// What the engine must let a statement do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// One statement that changes nothing.
    #[default]
    Read,
    /// One statement that may write. Outside a transaction it commits by itself.
    Write,
}

/// A statement that has passed the host's policy.
#[derive(Clone, Debug, Default)]
pub struct Statement<'a> {
    /// The text, with no semicolon at its end.
    pub sql: &'a str,
    /// The values for its placeholders.
    pub params: &'a [Cell<'a>],
    /// How to run it.
    pub options: RunOptions,
}

/// How to run a statement.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    /// What it may do.
    pub mode: Mode,
    /// The sink takes no more rows than this, so the engine need not make more.
    pub row_limit: Option<u64>,
    /// A limit for the engine to enforce, in case the host is gone. The host cancels sooner.
    pub timeout_ms: Option<u64>,
    /// Whether [`Outcome::column_types`] is wanted.
    pub column_types: bool,
}

/// What a statement did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The engine's name for each column's type, when asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub column_types: Vec<String>,
    /// The rows that a write matched in its own target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affected_rows: Option<u64>,
    /// Those of them that it gave another value, if the engine tells. Since 1.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub altered_rows: Option<u64>,
    /// How many warnings it raised, if the engine tells. Since 1.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<u64>,
    /// The key that an INSERT generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insert_id: Option<u64>,
    /// The bytes that it read, on an engine that charges for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_processed: Option<u64>,
    /// The bytes that are charged for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_billed: Option<u64>,
    /// Further names and values for a reply in JSON, such as a job's id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<(String, String)>,
}

/// The least access under which the engine would run a statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Class {
    /// It changes nothing.
    Read,
    /// It changes rows.
    Write,
    /// It changes the schema, or may do anything.
    Admin,
    /// The driver does not know its type, so it never runs.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What the engine says of a statement that it has not run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Estimate {
    /// Its type, in the engine's words.
    pub statement_type: String,
    /// What that type needs.
    pub class: Class,
    /// The bytes that it would read at most, if the engine tells.
    pub bytes: Option<u64>,
    /// The connection's own limit on those.
    pub max_bytes: Option<u64>,
    /// The tables that it would read or change, behind any view.
    pub tables: Vec<Name>,
    /// Whether there may be more tables than those.
    pub more_tables: bool,
    /// The stored routines that it would run.
    pub routines: Vec<Name>,
    /// The columns of its result.
    pub columns: Vec<Column>,
}

/// Some columns of a table, to be loaded or sampled.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    /// The table, as the catalog names it.
    pub table: Name,
    /// The columns of each row, in order.
    pub columns: Vec<String>,
}

/// A number of bytes for a person, such as `1.5 GB`.
pub fn bytes_in_words(bytes: u64) -> String {
    let step = bytes.checked_ilog(1_000).unwrap_or(0);
    match ["kB", "MB", "GB", "TB", "PB", "EB"].get((step as usize).wrapping_sub(1)) {
        Some(unit) => format!("{:.1} {unit}", bytes as f64 / 1e3_f64.powi(step as i32)),
        None => format!("{bytes} bytes"),
    }
}
