//! Writes the edits that qualify each relation, and that put a subquery in place of a guarded one.

use std::ops::ControlFlow;

use sqldock_plugin_api::{Column, Detail, Dialect, Family, TableKind};
use sqlparser::ast::{TableFactor, Visit, Visitor};

use super::{
    Guard, Result, Unspoken,
    relations::Treatment,
    walk::{Use, Walked},
};
use crate::{
    Mask, Policy, Refusal, Rule,
    approved::Edit,
    names::loose,
    sql::{Tokens, token_of, with_tree},
};

impl Guard<'_> {
    /// All edits for a statement, in order.
    pub(super) fn splice(&mut self, tokens: &Tokens<'_>, walked: &Walked) -> Result<Vec<Edit>> {
        let mut edits = walked.edits.clone();
        for used in &walked.uses {
            // A database's name in front stays, for the engine to check.
            let first = used
                .chain
                .qualifier()
                .filter(|_| !tokens.dialect.lexicon.path_names)
                .unwrap_or(used.chain.first);
            let table = tokens.source(used.chain.first..first).to_owned()
                + &tokens.dialect.quote_table(&used.verdict.table.name);
            if used.verdict.needs_splice() {
                self.check_hints(tokens, used)?;
            }
            if used.strict || !used.verdict.needs_splice() {
                edits.push(Edit { tokens: used.chain.first..used.chain.end(), text: table });
            } else {
                edits.extend(self.subquery(tokens, used, &table)?);
            }
        }
        edits.sort_by_key(|edit| (edit.tokens.start, edit.tokens.end));
        edits.dedup_by(|a, b| a.tokens == b.tokens && a.text == b.text);
        if edits.windows(2).any(|pair| pair[0].tokens.end > pair[1].tokens.start) {
            return Err(unsound().into());
        }
        Ok(edits)
    }

    /// `ONLY`, partitions, hints and samples belong to the table, so they end up inside. Only the
    /// alias moves, which leaves a sample's arguments in place for their own edits.
    fn subquery(&mut self, tokens: &Tokens<'_>, used: &Use, table: &str) -> Result<Vec<Edit>> {
        let (chain, dialect) = (used.chain, tokens.dialect);
        let wrapped = tokens.follows(chain.first, &["("]) && tokens.follows(chain.first - 1, &["ONLY"]);
        let only = wrapped || (dialect.only_tables && tokens.follows(chain.first, &["ONLY"]));
        let mut start = chain.first - usize::from(only) - usize::from(wrapped);
        let mut head_end = chain.end() + usize::from(wrapped || tokens.is(chain.end(), "*"));
        let mut from = format!("{}{table}", if only { "ONLY " } else { "" });
        if tokens.phrase(head_end, "PARTITION (").is_some() {
            from = format!("{from} {}", tokens.source(head_end..tokens.after(head_end + 1)));
            head_end = tokens.after(head_end + 1);
        }
        // `(t) AS u` has its alias outside the parentheses, which then go.
        if used.alias.is_some() && !wrapped && tokens.is(head_end, ")") {
            start = tokens.opener(head_end);
        }
        let own_name = dialect.quote(&used.verdict.table.name.name);
        let mut alias = if dialect.lexicon.path_names { &own_name } else { tokens.text(chain.last) };
        if let Some(at) = used.alias {
            head_end = if tokens.is(at + 1, "(") { tokens.after(at + 1) } else { at + 1 };
            alias = tokens.source(at..head_end);
        }
        let end = modifiers(tokens, head_end).last().map_or(head_end, |(_, end)| end);

        let (columns, condition) = match &used.verdict.system {
            Some(system) => self.system_view(system, &used.verdict.table)?,
            None => (visible_columns(tokens, used)?, String::new()),
        };
        let mut head = format!("(SELECT {columns} FROM {from} AS t");
        let mut tail = format!("{condition})");
        if !tokens.follows(start, &["IN"]) {
            tail = format!("{tail} AS {alias}");
        }
        if tokens.follows(start, &["TABLE"]) {
            (start, head) = (start - 1, format!("SELECT * FROM {head}"));
        }
        let mut edits = vec![Edit { tokens: start..head_end, text: head }];
        match end > head_end {
            true => {
                edits.push(Edit { tokens: end - 1..end, text: format!("{}{tail}", tokens.text(end - 1)) })
            }
            false => edits[0].text += &tail,
        }
        // Some engines take no parentheses around a lone subquery.
        let mut around = (start, end);
        while tokens.follows(around.0, &["("]) && tokens.is(around.1, ")") && !tokens.is(start, "TABLE") {
            edits.extend([around.0 - 1, around.1].map(|at| Edit { tokens: at..at + 1, text: " ".into() }));
            around = (around.0 - 1, around.1 + 1);
        }
        Ok(edits)
    }

    /// A hint could make rows come back in the order of a guarded column.
    fn check_hints(&mut self, tokens: &Tokens<'_>, used: &Use) -> Result<()> {
        let (verdict, name) = (&used.verdict, &used.verdict.table.name);
        let refuse = |what: &str| {
            Err(Rule::HiddenColumns
                .refuse(format!("{what} could reveal guarded columns of `{}`", name.name), "leave it out")
                .into())
        };
        if tokens.hinted {
            return refuse("an optimizer hint");
        }
        if verdict.table.kind == TableKind::Virtual && (0..tokens.len()).any(|at| tokens.is(at, "MATCH")) {
            return refuse("MATCH");
        }
        let after_name = used.alias.map_or(used.chain.end(), |alias| alias + 1);
        let start =
            if tokens.is(after_name, "PARTITION") { tokens.after(after_name + 1) } else { after_name };
        let forced = modifiers(tokens, start)
            .filter(|(at, _)| !tokens.is(*at, "IGNORE"))
            .filter_map(|(at, _)| tokens.index_hint(at));
        for at in forced.flatten().filter(|at| !tokens.is_any(*at, &[",", ")"])) {
            let indexes = self.fetch(name, Detail::Full)?.unwrap_or_default().indexes;
            let index = indexes.iter().find(|index| loose(&index.name) == tokens.loose(at));
            if index.is_none_or(|index| verdict.is_named_in(&index.definition, self)) {
                return refuse("this index hint");
            }
        }
        Ok(())
    }
}

/// The start and end of each hint or sample that follows a table and its alias.
fn modifiers<'t>(tokens: &'t Tokens<'_>, start: usize) -> impl Iterator<Item = (usize, usize)> + 't {
    let at_one = move |at: usize| {
        let end = (tokens.index_hint(at).map(|names| names.end))
            .or_else(|| tokens.phrase(at, "NOT INDEXED"))
            .or_else(|| tokens.is(at, "TABLESAMPLE").then(|| tokens.after(at + 2)))
            .or_else(|| tokens.is(at, "REPEATABLE").then(|| tokens.after(at + 1)));
        end.map(|end| (at, end))
    };
    std::iter::successors(at_one(start), move |(_, end)| at_one(*end))
}

fn visible_columns(tokens: &Tokens<'_>, used: &Use) -> Result<String> {
    let (dialect, table) = (tokens.dialect, &used.verdict.table);
    // One that `*` leaves out is listed only if the statement names it. A virtual table's are commands.
    let is_named = |column: &Column| {
        table.kind != TableKind::Virtual
            && (0..tokens.len()).any(|at| tokens.is_name(at) && tokens.loose(at) == loose(&column.name))
    };
    let listed = used
        .verdict
        .each()
        .filter(|(column, _)| !column.unreadable && (!column.invisible || is_named(column)));
    let columns: Vec<_> = (listed.filter_map(|(column, treatment)| match treatment {
        Treatment::Shown => Some(format!("t.{}", dialect.quote(&column.name))),
        Treatment::Masked(mask) => {
            Some(format!("{} AS {}", masked(dialect, column, mask), dialect.quote(&column.name)))
        }
        Treatment::Hidden => None,
    }))
    .collect();
    if columns.is_empty() {
        let message =
            format!("no column of `{}` is both visible and granted to this account", table.name.name);
        return Err(Rule::HiddenColumns.refuse(message, "tables_list shows the other tables").into());
    }
    Ok(columns.join(", "))
}

fn masked(dialect: &Dialect, column: &Column, mask: Mask) -> String {
    let value = format!("t.{}", dialect.quote(&column.name));
    let partial = match mask {
        Mask::Last4 => dialect.mask_last4.as_ref(),
        Mask::Email => dialect.mask_email.as_ref(),
        Mask::Redact => None,
    };
    match (partial, column.family) {
        // Arrays and structs cannot be cast to text.
        (Some(template), family)
            if !matches!(family, Family::Bytes | Family::Bits)
                && (family != Family::Other || !dialect.field_joins) =>
        {
            template.replace("{}", &value)
        }
        (_, Family::Text) => "'***'".to_owned(),
        // A NULL of the column's own type, so that expressions over it still work.
        _ => format!("CASE WHEN 1 = 0 THEN {value} END"),
    }
}

/// A plan can print what a subquery keeps back.
pub(super) fn check_plan(
    tokens: &Tokens<'_>,
    start: usize,
    walked: &Walked,
    unspoken: Unspoken,
) -> std::result::Result<(), Refusal> {
    let plain = &tokens.dialect.explain;
    if (0..start).any(|at| tokens.loose(at) == "verbose")
        || (plain.contains(' ') && tokens.phrase(0, plain).is_none())
    {
        return Err(
            Rule::DataRules.refuse("this form of plan lists every column of each table", "use sql_explain")
        );
    }
    let shows = (unspoken.partitions.zip(Some("partitions that are chosen by a guarded column")))
        .or(unspoken.policies.zip(Some("a row policy that reads guarded data or cannot be judged")));
    if let Some((rule, what)) = shows {
        return Err(rule.refuse(format!("a plan would show {what}"), "run the query itself, with a LIMIT"));
    }
    for verdict in walked.uses.iter().map(|used| &used.verdict) {
        let masks = verdict.each().any(|(_, treatment)| matches!(treatment, Treatment::Masked(_)));
        if masks || verdict.opaque || verdict.system.is_some() {
            let rule = if masks { Rule::MaskedColumns } else { Rule::DataRules };
            let message = format!("a plan over `{}` could print guarded values", verdict.table.name.name);
            return Err(rule.refuse(message, "run the query itself, with a LIMIT"));
        }
    }
    Ok(())
}

fn unsound() -> Refusal {
    Rule::DataRules
        .refuse("the data rules could not be fitted into this statement", "say the same in a plainer way")
}

/// These rules have no second layer in the engine, so the text that will run is read afresh. Each
/// table in it must be one that was judged, and a guarded one must stand inside its subquery.
pub(super) fn verify(
    policy: &Policy,
    sql: &str,
    start: usize,
    walked: &Walked,
) -> std::result::Result<(), Refusal> {
    struct Check<'c>(&'c Tokens<'c>, &'c Walked);

    impl Visitor for Check<'_> {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            let (Self(tokens, walked), TableFactor::Table { name, alias, args: None, .. }) = (&self, factor)
            else {
                return ControlFlow::Continue(());
            };
            let chain = name.0.first().and_then(|part| tokens.chain(token_of(part.as_ident()?)?));
            let name = chain.map(|chain| tokens.table_name(chain)).unwrap_or_default();
            let inside = alias.as_ref().is_some_and(|alias| alias.name.value == "t");
            let judged = |used: &Use| {
                used.verdict.table.name == name && (inside || used.strict || !used.verdict.needs_splice())
            };
            // A system relation's filter may read the catalog for itself.
            let own =
                |used: &Use| used.verdict.system.is_some() && used.verdict.table.name.schema == name.schema;
            let local = name.schema.is_empty()
                && (walked.cte_names.contains(&loose(&name.name)) || loose(&name.name) == "dual");
            match local || walked.uses.iter().any(|used| judged(used) || own(used)) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        }
    }

    let tokens = Tokens::new(sql, &policy.dialect)?;
    match with_tree(&tokens, start, |tree| tree.visit(&mut Check(&tokens, walked))) {
        Ok(ControlFlow::Continue(())) => Ok(()),
        _ => Err(unsound()),
    }
}
