//! Rules for a guarded table that cannot be spliced: the statement may use its visible columns, by
//! name, and nothing else of it.
//!
//! These look at tokens and ignore scope, so a name that the tree misplaces is still refused.

use sqldock_plugin_api::TableKind;

use super::{
    relations::{Treatment, Verdict},
    walk::{Use, Walked},
};
use crate::{
    Refusal, Rule,
    names::loose,
    sql::{Chain, Kind, Tokens},
};

/// What a write may also call its target.
const ROW_NAMES: &[&str] = &["old", "new", "excluded"];
/// Forms that reach or replace a row's other columns without naming them.
const WHOLE_ROW_WRITES: &[&str] =
    &["DO UPDATE", "ON DUPLICATE KEY", "OR REPLACE", "REPLACE INTO", "RETURNING WITH"];

pub(super) fn refusal(verdict: &Verdict, form: &str) -> Refusal {
    let hides = verdict.guarded().any(|(_, treatment)| treatment == Treatment::Hidden);
    let rule = match verdict.system {
        Some(_) => Rule::DataRules,
        None if hides => Rule::HiddenColumns,
        None => Rule::MaskedColumns,
    };
    let message = format!("{form} would reach guarded columns of `{}`", verdict.table.name.name);
    rule.refuse(
        message,
        "use a plain INSERT, UPDATE or DELETE, and name only columns that are neither hidden nor masked",
    )
}

pub(super) fn check(tokens: &Tokens<'_>, walked: &Walked) -> Result<(), Refusal> {
    for used in walked.uses.iter().filter(|used| used.strict && used.verdict.needs_splice()) {
        if used.verdict.system.is_some() || used.verdict.table.kind == TableKind::Virtual {
            return Err(refusal(&used.verdict, "any use"));
        }
        let replaces = |at: usize| {
            tokens.any_phrase(at, WHOLE_ROW_WRITES).is_some()
                || (tokens.is(at, "REPLACE")
                    && tokens.is_name(at + 1)
                    && !tokens.follows(at, &["SELECT", ","]))
        };
        if (0..tokens.len()).any(replaces) {
            return Err(refusal(&used.verdict, "an upsert"));
        }
        // Some engines take a string for a column in a list of them.
        let listed = |at: &usize| {
            tokens.dialect.lexicon.single_quoted_names
                && tokens.kind(*at) == Kind::String
                && tokens.follows(*at, &["(", ",", "SET"])
        };
        let strings = (0..tokens.len()).filter(listed).map(|at| Chain { first: at, last: at });
        let names = tokens
            .chains()
            .filter(|chain| {
                !walked.definitions.contains(&chain.first) || walked.arrays.contains(&chain.first)
            })
            .filter(|chain| !tokens.is(chain.end(), "("));
        for chain in names.chain(strings).filter(|chain| !tokens.follows(chain.first, &["::"])) {
            check_name(tokens, walked, used, chain)?;
        }
    }
    Ok(())
}

fn check_name(tokens: &Tokens<'_>, walked: &Walked, used: &Use, chain: Chain) -> Result<(), Refusal> {
    let verdict = &used.verdict;
    let own =
        [loose(&tokens.table_name(used.chain).name), tokens.loose(used.alias.unwrap_or(used.chain.last))];
    let is_row = |name: &String| own.contains(name) || ROW_NAMES.contains(&name.as_str());
    let is_shown = |name: &str| {
        verdict.each().any(|(column, treatment)| treatment == Treatment::Shown && loose(&column.name) == name)
    };
    let parts: Vec<_> = chain.parts().map(|at| tokens.loose(at)).collect();
    for (index, part) in parts.iter().enumerate() {
        let row_id = tokens.dialect.row_id_names.contains(part);
        let guarded = verdict
            .guarded()
            .any(|(column, _)| loose(&column.name) == *part || (row_id && column.primary_key));
        let elsewhere =
            index > 0 && !is_row(&parts[index - 1]) && walked.other_sources.contains(&parts[index - 1]);
        if guarded && !elsewhere {
            return Err(refusal(verdict, &format!("the name `{part}`")));
        }
        let is_table = is_row(part) && tokens.kind(chain.first) != Kind::String;
        let harmless = match parts.get(index + 1) {
            Some(column) => {
                is_shown(column) || tokens.dialect.row_id_names.contains(column) || is_row(column)
            }
            // Where rows are structs, a row wins over a column of its name.
            None => !tokens.dialect.field_joins && is_shown(part) && !tokens.is(chain.end(), "."),
        };
        if is_table && !harmless {
            return Err(refusal(verdict, &format!("the whole row `{part}`")));
        }
    }
    Ok(())
}

/// Whether procedural SQL has a form that reads columns without naming them. With no tree to say
/// whose columns, any such form counts.
pub(super) fn body_reads_whole_rows(tokens: &Tokens<'_>, alias: Option<usize>) -> bool {
    let star = |at: usize| {
        tokens.is(at, "*")
            && !tokens.follows(at, &["("])
            && (tokens.is_any(at + 1, &["FROM", "INTO", ",", ")", ";", "AS"]) || at + 1 == tokens.len())
    };
    let join_alias = |at: usize| {
        tokens.is(at, "(")
            && tokens.follows(at, &["FROM", "JOIN", ","])
            && tokens.level(at + 1).any(|at| tokens.is(at, "JOIN"))
            && !tokens.starts_query(at)
    };
    alias.is_some_and(|alias| tokens.is(alias + 1, "("))
        || (0..tokens.len()).any(|at| star(at) || join_alias(at) || tokens.is(at, "NATURAL"))
}
