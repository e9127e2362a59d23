//! Why a statement does not run.

/// The rule behind a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The text cannot be read with certainty.
    Syntax,
    /// The text is too long or too deep.
    Size,
    OneStatement,
    Access,
    /// The statement would leave something on a pooled connection.
    SessionState,
    Schemas,
    AllowTables,
    DenyTables,
    HiddenColumns,
    MaskedColumns,
    /// The data rules cannot vouch for something.
    DataRules,
    /// The data rules cannot find a table.
    UnknownTable,
}

impl Rule {
    /// Its name in replies and in the audit log: the setting's, where it has one.
    pub fn name(self) -> &'static str {
        match self {
            Self::Syntax => "syntax",
            Self::Size => "size",
            Self::OneStatement => "one_statement",
            Self::Access => "access",
            Self::SessionState => "session_state",
            Self::Schemas => "schemas",
            Self::AllowTables => "allow_tables",
            Self::DenyTables => "deny_tables",
            Self::HiddenColumns => "hidden_columns",
            Self::MaskedColumns => "masked_columns",
            Self::DataRules => "data_rules",
            Self::UnknownTable => "unknown_table",
        }
    }

    pub(crate) fn refuse(self, message: impl Into<String>, hint: impl Into<String>) -> Refusal {
        Refusal { rule: self, message: message.into(), hint: hint.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub rule: Rule,
    /// What is wrong. It may quote the statement.
    pub message: String,
    /// What would work.
    pub hint: String,
}

/// A refusal, or a catalog that could not be read, which also stops the statement.
#[derive(Clone, Debug)]
pub enum Denial {
    Refused(Refusal),
    Catalog(sqldock_plugin_api::Error),
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<sqldock_plugin_api::Error> for Denial {
    fn from(error: sqldock_plugin_api::Error) -> Self {
        Self::Catalog(error)
    }
}
