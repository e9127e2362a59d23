//! Access levels: what a statement does, judged from its text alone.

mod changes;
mod classify;
mod functions;
mod split;

pub use changes::{Change, Verb};
pub(crate) use functions::calls;
use functions::needs_of_functions;

use crate::{Policy, Refusal, Rule, sql::Tokens};

/// How much a connection allows, or a statement needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    #[default]
    ReadOnly,
    ReadWrite,
    Admin,
}

impl Access {
    /// As a setting.
    pub fn name(self) -> &'static str {
        ["read_only", "read_write", "admin"][self as usize]
    }

    /// As the class of a statement that needs it.
    pub fn class(self) -> &'static str {
        ["read", "write", "admin"][self as usize]
    }
}

/// The shape of a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A query, or a change to rows.
    Data,
    /// The plan of the statement that starts at this token.
    Plan(usize),
    /// `SHOW`, `DESCRIBE` or `PRAGMA`.
    Listing,
    /// Several statements.
    Script,
    Other,
}

/// A statement that fits an access level. It has yet to pass the data rules.
#[derive(Clone, Debug)]
pub struct Judged<'s> {
    pub(crate) tokens: Tokens<'s>,
    pub needs: Access,
    pub form: Form,
    /// Its verb, from a fixed list, so that it is safe to log.
    pub command: &'static str,
    /// Each INSERT, UPDATE, DELETE or MERGE in it.
    pub changes: Vec<Change>,
    /// What makes it destructive, if anything does.
    pub destructive: Option<&'static str>,
}

impl<'s> Judged<'s> {
    /// Its text, from its first token to its last.
    pub fn sql(&self) -> &'s str {
        self.tokens.source(0..self.tokens.len())
    }

    /// Whether the engine refuses to run it inside a transaction.
    pub fn outside_transaction(&self) -> bool {
        let phrases = &self.tokens.dialect.outside_transaction;
        self.needs == Access::Admin
            && self.form != Form::Script
            && phrases.iter().any(|words| self.tokens.phrase(0, words).is_some())
    }

    /// The tables that it seems to name, as written. This informs people and hooks, and guards nothing.
    pub fn table_names(&self) -> Vec<String> {
        changes::table_names(&self.tokens)
    }
}

/// An access level that a statement needs, and the part of it that needs it.
#[derive(Default)]
pub(crate) struct Need {
    pub access: Access,
    pub because: String,
}

impl Need {
    fn raise(&mut self, access: Access, because: impl FnOnce() -> String) {
        if access > self.access {
            *self = Self { access, because: because() };
        }
    }
}

pub fn judge<'s>(policy: &'s Policy, sql: &'s str, ceiling: Access) -> Result<Judged<'s>, Refusal> {
    let tokens = Tokens::new(sql, &policy.dialect)?;
    let starts = split::statement_starts(&tokens);
    let script = starts.len() > 1;
    if script && !(policy.scripts && ceiling == Access::Admin) {
        let message = format!("a second statement starts at {}", tokens.place(starts[1]));
        return Err(Rule::OneStatement.refuse(message, "send one statement in each call"));
    }
    let mut found = classify::Findings::default();
    for start in starts.iter().rev() {
        found.statement(&tokens, *start, script)?;
    }
    found.clauses(&tokens)?;
    needs_of_functions(&tokens, &mut found.need)?;
    if script {
        found.need.raise(Access::Admin, String::new);
        (found.form, found.command) = (Form::Script, "SCRIPT");
    }

    let Need { access: needs, because } = found.need;
    if needs > ceiling {
        let (limit, hint) = match policy.access < needs {
            true => (
                format!("this connection is {}", policy.access.name()),
                "only the operator can raise a connection's `access`",
            ),
            false => ("this tool only reads".to_owned(), "use sql_execute"),
        };
        return Err(
            Rule::Access.refuse(format!("{because} needs {} access, and {limit}", needs.name()), hint)
        );
    }
    let destructive = found.destructive.or_else(|| found.changes.iter().find_map(Change::destructive));
    let destructive = destructive.filter(|_| !matches!(found.form, Form::Plan(_)));
    Ok(Judged {
        tokens,
        needs,
        form: found.form,
        command: found.command,
        changes: found.changes,
        destructive,
    })
}
