//! Errors as data, so that the host can word, filter and audit each part.

use serde::{Deserialize, Serialize};

/// The result of a driver call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as the host must act on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The URL or an option is wrong. Trying again will not help.
    Settings,
    /// The connection could not be made, or broke. The host drops it.
    Connection,
    /// The engine's own read-only mode stopped the statement.
    ReadOnly,
    /// A table, column or function that the statement names does not exist.
    UnknownName,
    /// The statement does not parse.
    Syntax,
    /// The statement was cancelled, or the engine's own time limit ended it.
    Interrupted,
    /// The statement would cost more than the connection allows. The code names that setting.
    Cost,
    /// The driver does not offer this.
    Unsupported,
    /// The driver is at fault. The host drops the connection.
    Internal,
    /// Any other failure of a statement.
    #[default]
    #[serde(other)]
    Statement,
}

/// A failed driver call. No part of it may hold a password.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<ErrorParts>);

/// The parts of an [`Error`], which dereferences to them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ErrorParts {
    /// What the host must act on.
    pub kind: ErrorKind,
    /// The engine's code, such as a SQLSTATE. It is audited, so it never holds data.
    pub code: Option<String>,
    /// The engine's main message. It may quote data.
    pub message: String,
    /// The engine's further detail. It may quote data.
    pub detail: Option<String>,
    /// What to do about it.
    pub hint: Option<String>,
    /// The byte offset of the fault in the statement.
    pub position: Option<usize>,
    /// The constraint that was violated. It never holds data.
    pub constraint: Option<String>,
    /// Set only when the statement certainly never reached the engine.
    pub not_run: bool,
    /// The bytes that are charged for the statement all the same.
    pub bytes_billed: Option<u64>,
}

impl Error {
    /// An error with no further parts.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self(Box::new(ErrorParts { kind, message: message.to_string(), ..ErrorParts::default() }))
    }

    /// The error for something that the driver does not offer.
    pub fn unsupported(what: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this driver does not support {what}"))
    }

    /// Adds what to do about it.
    #[must_use]
    pub fn with_hint(mut self, hint: impl ToString) -> Self {
        self.hint = Some(hint.to_string());
        self
    }
}

impl std::ops::Deref for Error {
    type Target = ErrorParts;

    fn deref(&self) -> &ErrorParts {
        &self.0
    }
}

impl std::ops::DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorParts {
        &mut self.0
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Connection, error)
    }
}
