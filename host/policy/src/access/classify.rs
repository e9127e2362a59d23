//! Finds the access that a statement's verbs and clauses need. Only listed verbs pass.

use std::ops::ControlFlow;

use sqlparser::ast::{Statement, visit_statements};

use super::{Access, Change, Form, Need};
use crate::{
    Refusal, Rule,
    names::listed,
    sql::{Kind, Tokens, with_tree},
};

const QUERIES: &[&str] = &["SELECT", "VALUES", "TABLE", "FROM"];
const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];
const ADMIN: &[&str] = &[
    "CREATE",
    "ALTER",
    "DROP",
    "TRUNCATE",
    "RENAME",
    "COMMENT",
    "GRANT",
    "REVOKE",
    "REASSIGN",
    "SECURITY",
    "CALL",
    "DO",
    "VACUUM",
    "ANALYZE",
    "ANALYSE",
    "REINDEX",
    "CLUSTER",
    "REFRESH",
    "CHECKPOINT",
    "IMPORT",
    "COPY",
    "LOAD",
    "NOTIFY",
    "OPTIMIZE",
    "REPAIR",
    "CHECK",
    "FLUSH",
    "KILL",
    "PURGE",
    "INSTALL",
    "UNINSTALL",
];
/// What these set up would be gone by the next call, or reach another caller.
const SESSION: &[&str] = &[
    "BEGIN",
    "START",
    "COMMIT",
    "END",
    "ROLLBACK",
    "ABORT",
    "SAVEPOINT",
    "RELEASE",
    "XA",
    "SET",
    "RESET",
    "USE",
    "DISCARD",
    "PREPARE",
    "EXECUTE",
    "DEALLOCATE",
    "DECLARE",
    "FETCH",
    "MOVE",
    "CLOSE",
    "HANDLER",
    "LOCK",
    "UNLOCK",
    "LISTEN",
    "UNLISTEN",
    "ATTACH",
    "DETACH",
];
const PLAN_OPTIONS: &[&str] = &["ANALYZE", "ANALYSE", "VERBOSE", "EXTENDED", "PARTITIONS", "QUERY PLAN"];
/// What `ALTER .. DROP` can remove without losing data. A column may have one of these names too.
const HARMLESS_DROPS: &[&str] = &["NOT", "CONSTRAINT", "INDEX", "KEY", "PRIMARY", "FOREIGN", "CHECK"];

pub struct Findings {
    pub need: Need,
    pub form: Form,
    pub command: &'static str,
    pub changes: Vec<Change>,
    pub destructive: Option<&'static str>,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            need: Need::default(),
            form: Form::Other,
            command: "SELECT",
            changes: Vec::new(),
            destructive: None,
        }
    }
}

fn verb_in(tokens: &Tokens<'_>, at: usize, verbs: &[&'static str]) -> Option<&'static str> {
    verbs.iter().copied().find(|verb| tokens.is(at, verb))
}

fn unknown(tokens: &Tokens<'_>, at: usize) -> Refusal {
    let message = match tokens.kind(at) {
        Kind::End if at == 0 => "the SQL is empty".to_owned(),
        Kind::End => "the statement ends too soon".to_owned(),
        _ => format!(
            "`{:.40}` at {} starts no statement that is known here",
            tokens.text(at),
            tokens.place(at)
        ),
    };
    Rule::Syntax
        .refuse(message, "a read starts with SELECT, WITH, VALUES, TABLE, SHOW, DESCRIBE, EXPLAIN or PRAGMA")
}

impl Findings {
    /// Judges the verb of the statement that starts at `at`.
    pub fn statement(&mut self, tokens: &Tokens<'_>, at: usize, in_script: bool) -> Result<(), Refusal> {
        if tokens.is_any(at, &["EXPLAIN", "DESCRIBE", "DESC"])
            || (tokens.is(at, "ANALYZE") && tokens.is_any(at + 1, &["SELECT", "WITH", "FORMAT"]))
        {
            return self.plan(tokens, at);
        }
        if let Some(verb) = verb_in(tokens, at, &["SHOW", "CHECKSUM", "HELP", "PRAGMA"]) {
            (self.form, self.command) = (Form::Listing, verb);
            if verb == "PRAGMA" && !pragma_only_reports(tokens, at + 1) {
                self.need.raise(Access::Admin, || "a PRAGMA that sets or does something".into());
            }
            return Ok(());
        }
        let server_setting = tokens.is(at, "SET")
            && tokens.is_any(at + 1, &["GLOBAL", "PERSIST", "PERSIST_ONLY", "PASSWORD", "DEFAULT"]);
        let script_setting =
            in_script && tokens.is_any(at, &["SET", "RESET", "LOCK"]) && !tokens.is(at + 1, "TRANSACTION");
        if let Some(verb) = verb_in(tokens, at, ADMIN).or((server_setting || script_setting).then_some("SET"))
        {
            (self.form, self.command) = (Form::Other, verb);
            self.need.raise(Access::Admin, || verb.into());
            self.destructive = self.destructive.or(destruction(tokens, at));
            return Ok(());
        }
        if let Some(verb) = verb_in(tokens, at, SESSION) {
            let message = format!(
                "{verb} acts on the session, and each call has a session and a transaction of its own"
            );
            return Err(Rule::SessionState
                .refuse(message, "leave it out; qualify names, and use `params` for values"));
        }
        self.form = Form::Data;
        self.command = self.data(tokens, at)?;
        Ok(())
    }

    /// Judges a query or a change, with the `WITH` list before it, and gives its verb.
    fn data(&mut self, tokens: &Tokens<'_>, at: usize) -> Result<&'static str, Refusal> {
        let mut at = (at..).find(|at| !tokens.is(*at, "(")).unwrap_or(at);
        if tokens.is(at, "WITH") {
            loop {
                let body = tokens
                    .level(at + 1)
                    .find(|at| tokens.is(*at, "(") && tokens.follows(*at, &["AS", "MATERIALIZED"]));
                let body = body.ok_or_else(|| unknown(tokens, at))?;
                self.data(tokens, body + 1)?;
                at = tokens.after(body);
                at = tokens.after_search_and_cycle(at).unwrap_or(at);
                if !tokens.is(at, ",") {
                    break;
                }
            }
            if tokens.is(at, "(") {
                return self.data(tokens, at);
            }
        }
        if let Some(verb) = verb_in(tokens, at, WRITES) {
            self.need.raise(Access::ReadWrite, || verb.into());
            self.changes.push(Change::at(tokens, at));
            return Ok(verb);
        }
        verb_in(tokens, at, QUERIES).map(|_| "SELECT").ok_or_else(|| unknown(tokens, at))
    }

    /// A plan needs what its statement needs, since some plans run it.
    fn plan(&mut self, tokens: &Tokens<'_>, start: usize) -> Result<(), Refusal> {
        let mut at = start + 1;
        loop {
            at = match tokens.any_phrase(at, PLAN_OPTIONS) {
                Some(next) => next,
                None if tokens.is(at, "(") && !tokens.starts_query(at) => tokens.after(at),
                None if tokens.any_phrase(at, &["FORMAT =", "FOR SCHEMA", "FOR DATABASE"]).is_some() => {
                    at + 3
                }
                None if tokens.is(at, "INTO") => at + 2,
                None => break,
            };
        }
        let is_verb = [QUERIES, WRITES, ADMIN, SESSION, &["WITH", "(", "PRAGMA", "EXPLAIN"]]
            .iter()
            .any(|verbs| tokens.is_any(at, verbs));
        let table_end = tokens.chain(at).map(|table| table.end());
        // `DESCRIBE t [column]`, where the table may be named like a verb.
        if table_end.is_some_and(|end| {
            at == start + 1 && (end == tokens.len() || (!is_verb && end + 1 == tokens.len()))
        }) {
            (self.form, self.command) = (Form::Listing, "DESCRIBE");
            return Ok(());
        }
        if tokens.is_any(at, &["EXPLAIN", "DESCRIBE", "DESC", "ANALYZE"]) {
            return Err(unknown(tokens, at));
        }
        self.statement(tokens, at, false)?;
        (self.form, self.command) = (Form::Plan(at), "EXPLAIN");
        Ok(())
    }

    /// Judges the clauses that give a query an effect, wherever they stand.
    pub fn clauses(&mut self, tokens: &Tokens<'_>) -> Result<(), Refusal> {
        let mut may_write = false;
        for at in 0..tokens.len() {
            if tokens.is(at, "INTO") && !self.changes.iter().any(|change| change.into == Some(at)) {
                self.need.raise(Access::Admin, || "SELECT ... INTO".into());
            } else if tokens
                .any_phrase(at, &["FOR UPDATE", "FOR SHARE", "FOR NO KEY", "FOR KEY SHARE", "LOCK IN SHARE"])
                .is_some()
            {
                self.need.raise(Access::ReadWrite, || "locking rows".into());
            } else if tokens.is(at, ":=")
                && tokens.kind(at.wrapping_sub(1)) == Kind::Variable
                && self.form != Form::Other
            {
                let hint = "use a window function such as row_number(), or a WITH query";
                return Err(Rule::SessionState.refuse("`:=` sets a variable of the session", hint));
            }
            may_write |= tokens.is_any(at, WRITES) && !tokens.is(at + 1, "(");
        }
        // A second opinion from the tree, where a write could hide in one. A read that does not parse
        // stands as judged by its tokens.
        let start = if let Form::Plan(inner) = self.form { inner } else { 0 };
        if may_write
            && self.need.access == Access::ReadOnly
            && self.form != Form::Listing
            && with_tree(tokens, start, holds_write).unwrap_or(false)
        {
            self.need.raise(Access::Admin, || "a write inside a query".into());
        }
        Ok(())
    }
}

fn holds_write(tree: &Statement) -> bool {
    let writes = |statement: &Statement| {
        matches!(
            statement,
            Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_) | Statement::Merge(_)
        )
    };
    visit_statements(
        tree,
        |inner| if writes(inner) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}

fn pragma_only_reports(tokens: &Tokens<'_>, at: usize) -> bool {
    let dialect = tokens.dialect;
    tokens.chain(at).is_some_and(|pragma| {
        let name = tokens.loose(pragma.last);
        listed(&dialect.inspecting_pragmas, &name)
            || (pragma.end() == tokens.len() && listed(&dialect.reading_pragmas, &name))
    })
}

fn destruction(tokens: &Tokens<'_>, at: usize) -> Option<&'static str> {
    let harmless = |at: usize| {
        let of_a_column = tokens.follows(at - 1, &["ALTER", "COLUMN"]);
        let goes_on = at + 2 < tokens.len() && !tokens.is_any(at + 2, &[",", ";", "CASCADE", "RESTRICT"]);
        of_a_column || tokens.is(at + 1, "DEFAULT") || (tokens.is_any(at + 1, HARMLESS_DROPS) && goes_on)
    };
    let loses_data = |at| tokens.is(at, "TRUNCATE") || (tokens.is(at, "DROP") && !harmless(at));
    let inner_write =
        |at| tokens.is_any(at, &["UPDATE", "DELETE", "MERGE"]) && tokens.follows(at, &["(", ")"]);
    let runs_query = tokens.is(at, "COPY")
        || tokens.level(at).take(5).any(|at| tokens.is(at, "TABLE")) && tokens.is(at, "CREATE");
    verb_in(tokens, at, &["DROP", "TRUNCATE"])
        .or((tokens.is(at, "ALTER") && tokens.level(at).any(loses_data))
            .then_some("dropping a column or a partition"))
        .or(tokens
            .any_phrase(
                at,
                &["CREATE OR REPLACE TABLE", "CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"],
            )
            .map(|_| "replacing a table or a schema"))
        .or((runs_query && (at..tokens.len()).any(inner_write))
            .then_some("a change to rows inside another statement"))
        .or(tokens.is(at, "DO").then_some("a DO block, which can do anything"))
}
