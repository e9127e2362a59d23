//! Why a call failed: worded for the caller, and summed up for the audit log.

use sqldock_plugin_api::{Error, ErrorKind};
use sqldock_policy::{Approved, Denial, Refusal};

use crate::{gate::Ask, render::printable};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// An engine's message can quote a whole value.
const MAX_PART_CHARS: usize = 600;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The rule of this name refused.
    Refused(&'static str),
    /// The call itself is wrong.
    Arguments,
    /// The driver reported an error, perhaps with the engine's code.
    Driver(ErrorKind, Option<String>),
    Timeout,
    Cancelled,
    /// A person must approve first. It has not been stored yet.
    NeedsApproval(Box<Ask>),
    /// It waits for a person under this id, who is to be shown this text.
    Held {
        id: String,
        prompt: String,
        about: Box<serde_json::Value>,
    },
    /// A write may or may not have taken effect.
    Unknown,
    /// Something of the host's own failed, such as a file.
    Host,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// Further lines, each with its label.
    pub notes: Vec<(&'static str, String)>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), notes: Vec::new() }
    }

    pub fn arguments(message: impl Into<String>) -> Self {
        Self::new(Cause::Arguments, message)
    }

    pub fn refused(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(Cause::Refused(rule), message)
    }

    pub fn host(message: impl Into<String>) -> Self {
        Self::new(Cause::Host, message)
    }

    pub fn note(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.notes.push((label, text.into()));
        self
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        self.note("Hint", hint)
    }

    /// An engine's error about `statement`, with its place in the caller's own text.
    pub fn of_statement(error: Error, statement: &Approved<'_>) -> Self {
        let place = error.position.map(|position| statement.locate(position));
        let mut failure = Self::from(error);
        if let Some((sql, at)) = place.filter(|(sql, _)| !sql.is_empty()) {
            let (before, rest) = sql.split_at(at);
            let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
            let near = rest.lines().next().unwrap_or_default();
            let text = format!("line {}, column {column}: {near:.40}", before.matches('\n').count() + 1);
            failure.notes.insert(0, ("At", text));
        }
        failure
    }

    /// The same, for a statement whose first `chars` characters were not the caller's.
    pub fn without_lead(mut self, chars: usize) -> Self {
        for (_, place) in self.notes.iter_mut().filter(|(label, _)| *label == "At") {
            if let Some((column, near)) =
                place.strip_prefix("line 1, column ").and_then(|rest| rest.split_once(':'))
            {
                *place = format!(
                    "line 1, column {}:{near}",
                    column.parse::<usize>().unwrap_or(0).saturating_sub(chars).max(1)
                );
            }
        }
        self
    }

    pub fn is_kind(&self, wanted: ErrorKind) -> bool {
        matches!(self.cause, Cause::Driver(kind, _) if kind == wanted)
    }

    /// Whether a table, column or function was not found.
    pub fn is_unknown_name(&self) -> bool {
        self.is_kind(ErrorKind::UnknownName) || self.cause == Cause::Refused("unknown_table")
    }

    /// The rule that refused, if one did.
    pub fn rule(&self) -> Option<&'static str> {
        match self.cause {
            Cause::Refused(rule) => Some(rule),
            Cause::Held { .. } => Some("approval"),
            Cause::Driver(ErrorKind::ReadOnly, _) => Some("engine_read_only"),
            Cause::Driver(ErrorKind::Cost, _) => Some("cost"),
            _ => None,
        }
    }

    /// What happened, in words that hold nothing of the statement or its data.
    pub fn summary(&self) -> String {
        match &self.cause {
            Cause::Refused(rule) => format!("Refused by {rule}"),
            Cause::Arguments => "Invalid arguments".into(),
            Cause::Timeout => "Timed out".into(),
            Cause::Cancelled => "Cancelled".into(),
            Cause::NeedsApproval(_) | Cause::Held { .. } => "Held for approval".into(),
            Cause::Unknown => "Outcome unknown".into(),
            Cause::Host => "Error".into(),
            Cause::Driver(kind, code) => {
                let what = match kind {
                    ErrorKind::Settings => "Invalid connection settings",
                    ErrorKind::Connection => "Connection error",
                    ErrorKind::ReadOnly => "Refused by the engine's read-only mode",
                    ErrorKind::Cost => "Refused by",
                    ErrorKind::Internal | ErrorKind::Unsupported => "Driver error",
                    _ => "Database error",
                };
                code.as_ref().map_or_else(|| what.to_owned(), |code| format!("{what} {code:.20}"))
            }
        }
    }

    /// The reply: one line on what is wrong, and then the notes.
    pub fn text(&self, max_bytes: usize) -> String {
        let each = MAX_PART_CHARS.min(max_bytes / (self.notes.len() + 2));
        let mut text = format!("{}: {}", self.summary(), printable(&self.message, each));
        for (label, note) in &self.notes {
            text += &format!("\n{label}: {}", printable(note, each));
        }
        text
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal.rule.name(), refusal.message).hint(refusal.hint)
    }
}

impl From<Error> for Failure {
    fn from(mut error: Error) -> Self {
        let notes = [("Detail", error.detail.take()), ("Hint", error.hint.take())];
        Self {
            cause: Cause::Driver(error.kind, error.code.take()),
            message: std::mem::take(&mut error.message),
            notes: notes.into_iter().filter_map(|(label, text)| Some((label, text?))).collect(),
        }
    }
}

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Refused(refusal) => refusal.into(),
            Denial::Catalog(error) => error.into(),
        }
    }
}
