//! Decides whether the functions that a statement calls could read guarded data.

use std::{collections::HashSet, sync::Arc};

use sqldock_plugin_api::{Name, Routine};

use super::{
    Guard, Result, partitions,
    relations::ASK_FOR_TRUST,
    strict,
    walk::{Use, Walked},
};
use crate::{
    Denial, Rule,
    access::calls,
    names::{listed, loose},
    sql::{Kind, Tokens, is_keyword},
};

const MAX_BODIES: usize = 200;
/// Every token after which the grammars let a relation's name stand.
const BEFORE_RELATIONS: &[&str] = &[
    "FROM",
    "JOIN",
    "STRAIGHT_JOIN",
    ",",
    "(",
    "TABLE",
    "ONLY",
    "LATERAL",
    "USING",
    "OJ",
    "INTO",
    "INSERT",
    "REPLACE",
    "UPDATE",
    "TRUNCATE",
    "IGNORE",
    "LOW_PRIORITY",
    "HIGH_PRIORITY",
    "DELAYED",
];
/// Statements whose effect cannot be read from a body's names.
const UNREADABLE: &[&str] = &["EXECUTE", "PREPARE", "CREATE", "ALTER", "COPY", "SHOW", "SEARCH_PATH"];

/// A name that may run a routine.
struct Call {
    name: String,
    schema: Option<String>,
    /// Whether it is certainly a call, and so must be known.
    certain: bool,
}

impl Guard<'_> {
    /// Judges each call. `explained` are tokens that are known to be no call, and `fields` are those
    /// that may be one though they have no parentheses.
    pub(super) fn check_calls(
        &mut self,
        tokens: &Tokens<'_>,
        explained: &HashSet<usize>,
        fields: &[usize],
        path: &[String],
    ) -> Result<()> {
        let mut explained = explained.clone();
        for at in calls(tokens).filter(|at| listed(&tokens.dialect.table_name_functions, &tokens.loose(*at)))
        {
            explained.extend(self.names_open_table(tokens, at)?.then_some(at));
        }
        let calls = find_calls(tokens, &explained, fields);
        self.learn_routines(calls.iter().map(|call| call.name.clone()).collect())?;
        for call in calls {
            let routines = self.memory.routines.get(&call.name).unwrap_or_default();
            let reachable = |routine: &&Routine| match &call.schema {
                Some(schema) => {
                    loose(&routine.name.schema) == *schema || loose(&routine.name.name) != loose(&call.name)
                }
                None => !routine.needs_schema || path.contains(&routine.name.schema),
            };
            let in_full =
                call.schema.iter().cloned().chain([loose(&call.name)]).collect::<Vec<_>>().join(".");
            // A pattern for plain names must not fit one in a schema.
            let safe_functions = &self.policy.dialect.safe_functions;
            let safe = match call.schema {
                Some(_) => safe_functions.contains(&in_full),
                None => !in_full.contains('.') && listed(safe_functions, &in_full),
            };
            let trusted =
                || self.policy.rules.trusts(&Name::new(call.schema.clone().unwrap_or_default(), &call.name));
            // A catalog that lists the built-in functions too leaves nothing for an unknown name to run.
            if call.certain
                && !safe
                && !tokens.dialect.field_calls
                && !routines.iter().any(|routine| reachable(&routine))
                && !trusted()
            {
                let message =
                    format!("the function `{}` does not exist, or is not known to be harmless", call.name);
                return Err(Rule::DataRules
                    .refuse(message, "check its name; the operator can list it under `trusted`")
                    .into());
            }
            for routine in routines
                .iter()
                .filter(reachable)
                .filter(|routine| !safe || routine.body.is_some() || !tokens.dialect.field_calls)
            {
                self.check_routine(routine, path)?;
            }
        }
        self.check_row_types(tokens)
    }

    /// Puts the routines of these names in the memory.
    pub(super) fn learn_routines(&mut self, mut names: Vec<String>) -> Result<()> {
        names.retain(|name| self.memory.routines.get(name).is_none());
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let found = self.catalog.routines(&names)?;
            for name in names {
                let own: Arc<[Routine]> =
                    found.iter().filter(|routine| routine.asked == name).cloned().collect();
                self.memory.routines.put(name, own);
            }
        }
        Ok(())
    }

    /// Whether the first argument of the built-in call at `at` is the name of a table with nothing guarded in it.
    fn names_open_table(&mut self, tokens: &Tokens<'_>, at: usize) -> Result<bool> {
        let end = tokens.phrase(at + 3, ":: regclass").unwrap_or(at + 3);
        let literal =
            tokens.string(at + 2).filter(|_| tokens.is_any(end, &[",", ")"]) && !tokens.follows(at, &["."]));
        let Some(literal) = literal else { return Ok(false) };
        let name = Tokens::new(&literal, tokens.dialect)?;
        let Some(chain) = name.chain(0).filter(|chain| chain.end() == name.len()) else { return Ok(false) };
        let Some(table) = self.lookup(&name.table_name(chain))? else { return Ok(true) };
        self.open(&table)
            .map(|verdict| !verdict.needs_splice() && !verdict.opaque && verdict.system.is_none())
    }

    fn check_routine(&mut self, routine: &Routine, outer_path: &[String]) -> Result<()> {
        let rules = &self.policy.rules;
        if routine.pure || rules.trusts(&routine.name) {
            return Ok(());
        }
        let refuse = |rule: Rule, why: &str| {
            Err(rule.refuse(format!("the function `{}` {why}", routine.name.name), ASK_FOR_TRUST).into())
        };
        let Some(body) = &routine.body else {
            return refuse(Rule::DataRules, "could read guarded data, and has no text that could be judged");
        };
        if !self.any_schema && !rules.allows_schema(&routine.name.schema) {
            return refuse(Rule::Schemas, "is outside the allowed schemas");
        }
        let path = if routine.search_path.is_empty() { outer_path } else { &routine.search_path };
        // A body that is met again has passed, or is still being judged further out.
        if !self.bodies.insert(format!("{path:?}{body}")) {
            return Ok(());
        }
        if self.bodies.len() > MAX_BODIES {
            return refuse(Rule::DataRules, "leads to too many others to be judged");
        }
        match self.check_body(body, path) {
            Err(Denial::Refused(inner)) => {
                refuse(inner.rule, "reads guarded data, or runs SQL that cannot be judged")
            }
            other => other,
        }
    }

    /// Judges procedural SQL, which has no tree, by every name in it that could be a relation.
    pub(super) fn check_body(&mut self, body: &str, path: &[String]) -> Result<()> {
        let tokens = &Tokens::new(body, &self.policy.dialect)?;
        let unreadable = |at| {
            (tokens.is_any(at, UNREADABLE) && !tokens.is_any(at + 1, &["FUNCTION", "PROCEDURE"]))
                || (tokens.is(at, "DO")
                    && (tokens.kind(at + 1) == Kind::String || tokens.is(at + 1, "LANGUAGE")))
                || tokens.phrase(at, "SET SCHEMA").is_some()
        };
        if (0..tokens.len()).any(unreadable) {
            return Err(Rule::DataRules.refuse("", "").into());
        }
        let mut walked = Walked::default();
        // A trigger's head names its table without reading it.
        if tokens.is_any(0, &["BEFORE", "AFTER", "INSTEAD"]) {
            let head =
                (0..tokens.len()).take_while(|at| !tokens.is_any(*at, &["FOR", "WHEN", "BEGIN", "EXECUTE"]));
            walked.definitions.extend(head.filter(|at| tokens.follows(*at, &["ON"])));
        }
        for chain in tokens.chains().filter(|chain| tokens.follows(chain.first, BEFORE_RELATIONS)) {
            let name = tokens.table_name(chain);
            let elsewhere =
                path.iter().filter(|_| name.schema.is_empty()).map(|schema| Name::new(schema, &name.name));
            for candidate in elsewhere.chain([name.clone()]) {
                let Some(table) = self.lookup(&candidate)? else { continue };
                let verdict = self.open(&table)?;
                let after = chain.end() + usize::from(tokens.is(chain.end(), "AS"));
                let alias = Some(after).filter(|at| {
                    tokens.is_name(*at)
                        && !tokens.is_any(
                            *at,
                            &[
                                "WHERE", "JOIN", "ON", "ORDER", "GROUP", "LIMIT", "LEFT", "INNER", "INTO",
                                "LOOP", "SET",
                            ],
                        )
                });
                let updated = tokens.follows(chain.first, &["UPDATE"])
                    && !(0..tokens.len()).any(|at| tokens.is(at, "RETURNING"));
                if verdict.needs_splice()
                    && (!(updated || tokens.follows(chain.first, &["FROM", "JOIN"]))
                        || strict::body_reads_whole_rows(tokens, alias))
                {
                    return Err(strict::refusal(&verdict, "").into());
                }
                walked.definitions.extend(chain.parts().chain(alias));
                walked.uses.push(Use { chain, alias, verdict, strict: true });
            }
        }
        partitions::check(tokens, &walked)?;
        strict::check(tokens, &walked)?;
        let fields: Vec<_> = (0..tokens.len())
            .filter(|at| tokens.dialect.field_calls && tokens.follows(*at, &["."]) && tokens.is_name(*at))
            .collect();
        let inserted = |at: &usize| {
            tokens.follows(*at, &["INTO"])
                || (tokens.follows(*at, &["."]) && tokens.follows(at.wrapping_sub(2), &["INTO"]))
        };
        let explained = calls(tokens).filter(|at| inserted(at)).collect();
        self.check_calls(tokens, &explained, &fields, path)
    }

    /// A cast to a table's row type spells out its columns.
    fn check_row_types(&mut self, tokens: &Tokens<'_>) -> Result<()> {
        let is_type = |first: usize, end: usize| {
            tokens.follows(first, &["::"])
                || (tokens.follows(first, &["AS"])
                    && tokens.is(end, ")")
                    && tokens.follows(tokens.opener(end), &["CAST"]))
        };
        for chain in tokens.chains().filter(|chain| {
            tokens.dialect.field_calls && is_type(chain.first, chain.end()) && !is_keyword(tokens, chain.last)
        }) {
            if let Some(table) = self.lookup(&tokens.table_name(chain))?
                && self.open(&table)?.needs_splice()
            {
                let message = format!("the row type of `{}` includes guarded columns", table.name.name);
                return Err(Rule::HiddenColumns.refuse(message, "name the columns that you need").into());
            }
        }
        Ok(())
    }
}

fn find_calls(tokens: &Tokens<'_>, explained: &HashSet<usize>, fields: &[usize]) -> Vec<Call> {
    let call = |at: usize, certain| {
        let qualified = tokens.follows(at, &["."]) && tokens.is_name(at.wrapping_sub(2));
        Call {
            name: tokens.name(at).into(),
            schema: (qualified && certain).then(|| tokens.loose(at - 2)),
            certain,
        }
    };
    // A keyword or a type may also stand before a parenthesis. It is still looked up, in case a
    // routine has its name.
    let certain = |at| tokens.follows(at, &["."]) || !(is_keyword(tokens, at) || tokens.follows(at, &["::"]));
    let mut found: Vec<_> =
        calls(tokens).filter(|at| !explained.contains(at)).map(|at| call(at, certain(at))).collect();
    found.extend(fields.iter().filter(|at| !tokens.is(**at + 1, "(")).map(|at| call(*at, false)));
    for at in 0..tokens.len() {
        if let Some(procedure) = tokens.chain(at).filter(|_| tokens.follows(at, &["CALL"])) {
            found.push(call(procedure.last, true));
        } else if tokens.dialect.field_calls
            && tokens.follows(at, &["."])
            && tokens.follows(at - 1, &[")", "]"])
        {
            // `(x).f.g` may call each of them.
            found.extend(
                tokens.chain(at).into_iter().flat_map(|chain| chain.parts()).map(|at| call(at, false)),
            );
        } else if tokens.dialect.field_calls && tokens.kind(at) == Kind::Operator {
            // Signs at an operator's end may be operators of their own.
            let text = tokens.text(at);
            let names = [text, text.trim_end_matches(['+', '-']), "+", "-"];
            let names = names.into_iter().filter(|name| !name.is_empty() && text.contains(name));
            found.extend(names.map(|name| Call { name: name.into(), schema: None, certain: false }));
        }
    }
    found
}
