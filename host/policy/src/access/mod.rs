//! Access levels: what a statement does, judged from its text alone.

mod changes;
mod classify;
mod functions;
mod split;

pub use changes::{Change, Verb};
pub(crate) use functions::calls;
use functions::needs_of_functions;

use sqldock_plugin_api::Name;

use crate::{
    Policy, Refusal, Rule,
    sql::{Kind, Tokens},
};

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
    /// Whether it may do something that no rollback undoes.
    pub irreversible: bool,
    /// Whether the host wrote it, to read only a table's first rows.
    pub is_bounded: bool,
    /// A script's statements.
    pub parts: Vec<Judged<'s>>,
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

    /// The tables whose rows a DROP, TRUNCATE or ALTER is aimed at.
    pub fn emptied_tables(&self) -> Vec<Name> {
        changes::emptied_tables(&self.tokens)
    }

    /// Whether it is an INSERT or a REPLACE of listed rows, and lists no more than this.
    pub fn lists_at_most(&self, rows: Option<u64>) -> bool {
        let tokens = &self.tokens;
        let listed =
            tokens.level(0).filter(|at| tokens.is(*at, "(") && tokens.follows(*at, &[","])).count() + 1;
        !(0..tokens.len()).any(|at| tokens.is_any(at, &["SELECT", "TABLE"])) && Some(listed as u64) <= rows
    }

    /// For a change to the schema, the kind of thing that it is about, if that is a table, view, index or trigger.
    pub fn object(&self) -> Option<&'static str> {
        let tokens = &self.tokens;
        let kinds = [
            "TABLE",
            "VIEW",
            "INDEX",
            "TRIGGER",
            "PROCEDURE",
            "FUNCTION",
            "EVENT",
            "DATABASE",
            "SCHEMA",
            "USER",
            "ROLE",
            "SERVER",
            "TABLESPACE",
        ];
        let first =
            tokens.level(1).take(16).find_map(|at| kinds.iter().position(|kind| tokens.is(at, kind)))?;
        kinds[..4].get(first).copied()
    }

    /// Whether a query stands anywhere in it after its first words.
    pub fn has_query(&self) -> bool {
        let tokens = &self.tokens;
        (3..tokens.len())
            .any(|at| tokens.is_any(at, &["SELECT", "TABLE"]) || tokens.phrase(at, "VALUES ROW").is_some())
    }

    /// Whether it ends with CASCADE.
    pub fn cascades(&self) -> bool {
        (0..self.tokens.len())
            .rfind(|at| !self.tokens.is(*at, ";"))
            .is_some_and(|at| self.tokens.is(at, "CASCADE"))
    }

    /// For a plain UPDATE or DELETE of one table: a query that counts the rows that it matches, and how
    /// many of the statement's parameters come before the query's own.
    pub fn count_of_matches(&self) -> Option<(String, usize)> {
        changes::count_of_matches(&self.tokens)
            .filter(|_| matches!(&self.changes[..], [one] if one.tables.len() == 1))
    }

    /// How many values it binds, unless it names or reuses them in a way that only the engine can count.
    pub fn placeholders(&self) -> Option<usize> {
        let tokens = &self.tokens;
        let mut marks = (0..tokens.len())
            .filter(|at| matches!(tokens.kind(*at), Kind::Param | Kind::Variable) || tokens.is(*at, ":"));
        marks.try_fold(0, |count, at| match tokens.text(at) {
            "?" => Some(count + 1),
            mark => Some(count.max(mark.strip_prefix('$')?.parse().ok()?)),
        })
    }

    /// The last part of each name in it that is not a function's. This words advice, and guards nothing.
    pub fn names(&self) -> Vec<String> {
        let tokens = &self.tokens;
        tokens
            .chains()
            .filter(|chain| !tokens.is(chain.end(), "("))
            .map(|chain| tokens.name(chain.last).into_owned())
            .collect()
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

/// With `in_script`, it is one of several statements that share a transaction.
pub fn judge<'s>(
    policy: &'s Policy,
    sql: &'s str,
    ceiling: Access,
    in_script: bool,
) -> Result<Judged<'s>, Refusal> {
    let tokens = Tokens::new(sql, &policy.dialect)?;
    let statements = split::statements(&tokens);
    if let [_, second, ..] = &statements[..] {
        if !policy.scripts || ceiling < Access::Admin {
            let message = format!("a second statement starts at {}", tokens.place(second.start));
            return Err(Rule::OneStatement.refuse(message, "send one statement in each call"));
        }
        let parts = statements.into_iter().map(|part| judge(policy, tokens.source(part), ceiling, true));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        return Ok(Judged {
            tokens,
            needs: Access::Admin,
            form: Form::Script,
            command: "SCRIPT",
            is_bounded: false,
            changes: Vec::new(),
            destructive: parts.iter().find_map(|part| part.destructive),
            irreversible: parts.iter().any(|part| part.irreversible),
            parts,
        });
    }
    let mut found = classify::Findings::default();
    found.statement(&tokens, 0, in_script)?;
    found.clauses(&tokens)?;
    let mut of_functions = Need::default();
    needs_of_functions(&tokens, &mut of_functions)?;
    // Sequences ignore transactions. A gap in one is harmless, but setting one is not.
    let irreversible = of_functions.access == Access::Admin
        || ["CALL", "DO", "COPY", "LOAD", "CHECKPOINT"].iter().any(|verb| tokens.is(0, verb))
        || (of_functions.access == Access::ReadWrite
            && calls(&tokens).any(|at| tokens.loose(at) == "setval"));
    found.need.raise(of_functions.access, || of_functions.because);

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
        irreversible,
        is_bounded: false,
        parts: Vec::new(),
    })
}
