//! Finds the functions that a statement calls, and the access that they need.

use super::{Access, Need};
use crate::{
    Refusal, Rule,
    names::listed,
    sql::{Kind, Tokens},
};

/// The names that stand before a parenthesis. Keywords and column lists are among them.
pub fn calls<'t>(tokens: &'t Tokens<'_>) -> impl Iterator<Item = usize> + 't {
    let names_query = |at: usize| {
        let body =
            tokens.any_phrase(tokens.after(at + 1), &["AS (", "AS MATERIALIZED (", "AS NOT MATERIALIZED ("]);
        body.is_some_and(|body| tokens.starts_query(body))
            && tokens.follows(at, &[",", "RECURSIVE"])
            && tokens.after_names_in_parentheses(at + 1).is_some()
    };
    (0..tokens.len()).filter(move |at| {
        tokens.is(at + 1, "(")
            && tokens.is_name(*at)
            && !tokens.follows(*at, &["AS", "WITH"])
            && !names_query(*at)
    })
}

pub fn needs_of_functions(tokens: &Tokens<'_>, need: &mut Need) -> Result<(), Refusal> {
    let dialect = tokens.dialect;
    for at in calls(tokens) {
        let name = tokens.loose(at);
        if listed(&dialect.admin_functions, &name)
            || (listed(&dialect.sql_functions, &name) && !only_plain_reads(tokens, at + 1))
        {
            need.raise(Access::Admin, || format!("the function `{name}`"));
        } else if listed(&dialect.writing_functions, &name) {
            need.raise(Access::ReadWrite, || format!("the function `{name}`"));
        } else if listed(&dialect.setting_functions, &name) && !tokens.is(at + 2, ")") {
            return Err(Rule::SessionState
                .refuse(format!("`{name}` with an argument changes the session"), "leave it out"));
        }
    }
    let fields = (0..tokens.len())
        .filter(|at| dialect.field_calls && tokens.follows(*at, &["."]) && !tokens.is(at + 1, "("));
    for name in fields.map(|at| tokens.loose(at)) {
        if (listed(&dialect.admin_functions, &name) || listed(&dialect.sql_functions, &name))
            && !listed(&dialect.never_fields, &name)
        {
            need.raise(Access::Admin, || format!("`.{name}`, which can call that function,"));
        }
    }
    Ok(())
}

/// Whether each argument is a literal, and each string among them is SQL with no effect.
fn only_plain_reads(tokens: &Tokens<'_>, open: usize) -> bool {
    (open + 1..tokens.after(open) - 1).all(|at| match tokens.kind(at) {
        // Two strings in a row would be joined.
        Kind::String if tokens.follows(at, &["(", ","]) => tokens.string(at).is_some_and(|sql| {
            Tokens::new(&sql, tokens.dialect).is_ok_and(|inner| {
                let runs_sql =
                    calls(&inner).any(|at| listed(&tokens.dialect.sql_functions, &inner.loose(at)));
                let is_query = inner.len() <= 1 || inner.starts_query(0);
                let mut need = Need::default();
                is_query
                    && !runs_sql
                    && !(0..inner.len()).any(|at| inner.is_any(at, &[";", "INTO"]))
                    && needs_of_functions(&inner, &mut need).is_ok()
                    && need.access == Access::ReadOnly
            })
        }),
        _ => tokens.is_any(at, &[",", "TRUE", "FALSE"]),
    })
}
