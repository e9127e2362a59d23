//! A statement on its way in, and rows on their way out.

use abi_stable::{StableAbi, std_types::RSlice};
use serde::{Deserialize, Serialize};

use crate::Name;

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
    /// The key that an INSERT generated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insert_id: Option<u64>,
}

/// Where a bulk load goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// The table, as the catalog names it.
    pub table: Name,
    /// The columns that each row fills, in order.
    pub columns: Vec<String>,
}
