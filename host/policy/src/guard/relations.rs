//! Decides whether a relation may be read, and which of its columns.

use std::sync::Arc;

use sqldock_plugin_api::{Column, Detail, Name, Relative, SystemRelation, Table, TableKind, TableQuery};

use super::{Guard, Result, beneath::Beneath, columns::guarded_names, scope::Columns, walk::Walked};
use crate::{Denial, Mask, Policy, Refusal, Rule, names::loose, sql::Tokens};

const MAX_VIEW_DEPTH: usize = 32;
pub(super) const ASK_FOR_TRUST: &str =
    "read the tables themselves, or have the operator list it under `trusted`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    Shown,
    Masked(Mask),
    Hidden,
}

impl Treatment {
    pub fn rule(self) -> Option<Rule> {
        match self {
            Self::Shown => None,
            Self::Masked(_) => Some(Rule::MaskedColumns),
            Self::Hidden => Some(Rule::HiddenColumns),
        }
    }
}

/// A relation that may be read.
#[derive(Debug)]
pub(super) struct Verdict {
    pub table: Arc<Table>,
    /// One for each column.
    pub treatments: Vec<Treatment>,
    /// Its columns as a statement meets them.
    pub columns: Arc<Columns>,
    /// For a system relation, how its rows are filtered.
    pub system: Option<SystemRelation>,
    /// Whether it rests on something that was trusted and not judged.
    pub opaque: bool,
    /// The relations behind it, at any depth.
    pub reads: Vec<Name>,
    /// What it, or a table behind it, does with guarded data.
    pub beneath: Beneath,
}

impl Verdict {
    fn new(table: Arc<Table>, treatments: Vec<Treatment>) -> Self {
        let mut columns = Columns::default();
        for (column, treatment) in table.columns.iter().zip(&treatments) {
            match treatment {
                Treatment::Hidden => columns.hidden.push((loose(&column.name), table.name.name.clone())),
                _ => columns.visible.push(loose(&column.name)),
            }
        }
        let reads = table.descendants.iter().map(|child| child.name.clone()).collect();
        Self {
            table,
            treatments,
            columns: Arc::new(columns),
            system: None,
            opaque: false,
            reads,
            beneath: Beneath::default(),
        }
    }

    pub fn each(&self) -> impl Iterator<Item = (&Column, Treatment)> {
        self.table.columns.iter().zip(self.treatments.iter().copied())
    }

    /// Its hidden and masked columns.
    pub fn guarded(&self) -> impl Iterator<Item = (&Column, Treatment)> {
        self.each().filter(|(_, treatment)| *treatment != Treatment::Shown)
    }

    /// Whether it cannot be read as it is.
    pub fn needs_splice(&self) -> bool {
        self.guarded().next().is_some()
            || self.system.as_ref().is_some_and(|system| {
                system.schema.is_some() || system.other_table.is_some() || !system.columns.is_empty()
            })
    }

    /// Whether SQL from the catalog names one of its guarded columns, or cannot be read.
    pub fn is_named_in(&self, sql: &str, guard: &Guard<'_>) -> bool {
        let names = guarded_names(&self.table, &self.treatments);
        !names.is_empty() && mentions(guard, sql, &names)
    }
}

pub(super) fn mentions(guard: &Guard<'_>, sql: &str, names: &[String]) -> bool {
    let Ok(tokens) = Tokens::new(sql, &guard.policy.dialect) else { return true };
    (0..tokens.len()).any(|at| tokens.is_name(at) && names.contains(&tokens.loose(at)))
}

/// The rule that closes a table by its own name or a relative's, if one does.
fn closed_by_name(policy: &Policy, table: &Table) -> Option<Refusal> {
    let rules = &policy.rules;
    let refuse =
        |rule: Rule, why: &str| {
            Some(rule.refuse(
                format!("`{}` {why}", table.name.name),
                "tables_list shows the tables that can be read",
            ))
        };
    if rules.denies(&table.name) {
        return refuse(Rule::DenyTables, "is a denied table");
    }
    if table.ancestors.iter().chain(&table.descendants).any(|relative| rules.denies(&relative.name)) {
        return refuse(Rule::DenyTables, "shares rows with a denied table");
    }
    // A partition's rows are its parent's. A child table's rows are its own.
    let children = || table.descendants.iter().filter(|child| !child.partition && !rules.trusts(&table.name));
    let schemas =
        table.ancestors.iter().chain(children()).map(|relative| &relative.name).chain([&table.name]);
    if !schemas.into_iter().all(|name| rules.allows_schema(&name.schema)) {
        return refuse(Rule::Schemas, "is, or shares rows with a table that is, outside the allowed schemas");
    }
    let parents = table.ancestors.iter().filter(|parent| parent.partition).map(|parent| &parent.name);
    let names: Vec<_> = parents.chain([&table.name]).collect();
    // A list that was written for one project must not open the same names in another.
    let elsewhere = policy.dialect.lexicon.path_names && table.name.schema.contains('.');
    let allows = |pattern: &crate::Pattern| {
        names.iter().any(|name| pattern.fits_table(name)) && (!elsewhere || pattern.parts().len() > 2)
    };
    if !rules.allow_tables.iter().all(|list| list.iter().any(allows)) {
        return refuse(Rule::AllowTables, "is not among the allowed tables");
    }
    None
}

impl Guard<'_> {
    /// The relation that the engine would read under this name.
    pub(super) fn lookup(&mut self, name: &Name) -> Result<Option<Arc<Table>>> {
        if let Some(known) = self.memory.lookups.get(name) {
            return Ok(known);
        }
        let found = self.fetch(name, Detail::Columns)?.map(Arc::new);
        Ok(self.memory.lookups.put(name.clone(), found))
    }

    pub(super) fn fetch(&mut self, name: &Name, detail: Detail) -> Result<Option<Table>> {
        let query = TableQuery { named: Some(name.clone()), detail, ..TableQuery::default() };
        Ok(if name.name.is_empty() { None } else { self.catalog.tables(&query)?.pop() })
    }

    /// Like `lookup`, for a name that will be qualified before it runs: the allowed schemas then
    /// serve as its search path.
    pub(super) fn resolve(&mut self, name: &Name) -> Result<Option<Arc<Table>>> {
        let rules = &self.policy.rules;
        let found = self.lookup(name)?;
        let usable =
            |table: &Arc<Table>| table.kind == TableKind::System || rules.allows_schema(&table.name.schema);
        if name.schema.is_empty() && !found.as_ref().is_some_and(usable) {
            for schema in rules.schemas.iter().flatten().filter(|schema| !schema.as_str().contains('*')) {
                if let Some(table) = self.lookup(&Name::new(schema.as_str(), &name.name))?.filter(usable) {
                    return Ok(Some(table));
                }
            }
        }
        Ok(found)
    }

    /// The refusal for a name that is not found. It reads the same whether or not a closed table exists.
    pub(super) fn unknown(&self, name: &Name) -> Denial {
        let table = Table { name: name.clone(), ..Table::default() };
        let closed = closed_by_name(self.policy, &table)
            .filter(|refusal| refusal.rule != Rule::Schemas || !name.schema.is_empty());
        let hint = "tables_list and columns_search show what there is";
        closed
            .unwrap_or_else(|| Rule::UnknownTable.refuse(format!("there is no table `{name}`"), hint))
            .into()
    }

    /// Judges a relation that a lookup has found.
    pub(super) fn open(&mut self, table: &Arc<Table>) -> Result<Arc<Verdict>> {
        let verdict = match self.memory.verdicts.get(&table.name) {
            Some(known) => known,
            None => {
                let verdict = match self.judge_for_reading(table) {
                    Ok(verdict) => Ok(Arc::new(verdict)),
                    Err(Denial::Refused(refusal)) => Err(refusal),
                    Err(failure) => return Err(failure),
                };
                self.memory.verdicts.put(table.name.clone(), verdict)
            }
        }?;
        self.beneath.add(&verdict.beneath);
        Ok(verdict)
    }

    /// Also refuses a closed partition, which a foreign key may reach though no statement may name it.
    pub(super) fn judge_for_reading(&mut self, table: &Arc<Table>) -> Result<Verdict> {
        let verdict = self.judge_relation(table)?;
        self.check_part(table).map(|()| verdict)
    }

    pub(super) fn judge_relation(&mut self, table: &Arc<Table>) -> Result<Verdict> {
        let rules = &self.policy.rules;
        let mut verdict = Verdict::new(table.clone(), self.treatments(table)?);
        verdict.opaque = rules.trusts(&table.name);
        if table.kind == TableKind::System {
            let lower = Name::new(loose(&table.name.schema), loose(&table.name.name));
            let declared = self.policy.dialect.system_relations.iter().find(|system| system.name == lower);
            if rules.denies(&table.name) || (declared.is_none() && !verdict.opaque) {
                let message = format!("the system relation `{}` can show guarded data", table.name.name);
                return Err(Rule::DataRules
                    .refuse(message, "use tables_list, table_describe or columns_search")
                    .into());
            }
            if !verdict.opaque {
                let listed = declared.map_or(&[][..], |system| &system.columns);
                let treatment = |column: &Column| match listed.is_empty() || listed.contains(&column.name) {
                    true => Treatment::Shown,
                    false => Treatment::Hidden,
                };
                verdict = Verdict::new(table.clone(), table.columns.iter().map(treatment).collect());
                verdict.system = declared.cloned();
            }
            return Ok(verdict);
        }
        if let Some(refusal) = closed_by_name(self.policy, table) {
            return Err(refusal.into());
        }
        let is_foreign = |part: &Relative| part.kind == TableKind::Foreign && !rules.trusts(&part.name);
        if !verdict.opaque && table.descendants.iter().any(is_foreign) {
            let message =
                format!("`{}` shows the rows of a foreign table, which cannot be judged", table.name.name);
            return Err(Rule::DataRules.refuse(message, ASK_FOR_TRUST).into());
        }
        verdict.opaque |= table.descendants.iter().any(|part| part.kind == TableKind::Foreign);
        verdict.beneath.divided = self.divided_by(table, &verdict.treatments);
        verdict.beneath.secured.extend((!table.row_policies.is_empty()).then(|| table.name.clone()));
        if !verdict.opaque
            && !matches!(table.kind, TableKind::Table | TableKind::Partitioned | TableKind::Sequence)
        {
            let (inner, beneath) = self.apart(|guard| guard.judge_definition(table));
            verdict.beneath.add(&beneath);
            let inner = inner?;
            verdict.opaque = inner.is_opaque();
            verdict.reads.extend(inner.relations().cloned());
        }
        Ok(verdict)
    }

    /// Passes a view or virtual table only if it touches nothing guarded. Gives what it reads.
    fn judge_definition(&mut self, table: &Table) -> Result<Walked> {
        let refuse = |rule: Rule, why: &str| {
            Err(rule.refuse(format!("`{}` {why}", table.name.name), ASK_FOR_TRUST).into())
        };
        let Some(definition) = &table.definition else {
            return refuse(
                Rule::DataRules,
                "has no definition that this account can read, so it cannot be judged",
            );
        };
        if self.views.contains(&table.name) || self.views.len() >= MAX_VIEW_DEPTH {
            return refuse(Rule::DataRules, "is defined in too many steps to be judged");
        }
        self.views.push(table.name.clone());
        let judged =
            Tokens::new(definition, &self.policy.dialect).map_err(Denial::from).and_then(
                |tokens| match table.kind {
                    TableKind::Virtual => self.check_module_arguments(&tokens).map(|()| Walked::default()),
                    _ => self.walk(&tokens, 0, true),
                },
            );

        self.views.pop();
        match judged {
            // The inner message would name what the view reads.
            Err(Denial::Refused(inner))
                if matches!(inner.rule, Rule::Syntax | Rule::Size | Rule::UnknownTable | Rule::DataRules) =>
            {
                refuse(Rule::DataRules, "has a definition that the data rules cannot vouch for")
            }
            Err(Denial::Refused(inner)) => refuse(inner.rule, "is defined over guarded data"),
            other => other,
        }
    }

    /// A module reads other tables only by being given their names, as in `content='users'`.
    fn check_module_arguments(&mut self, tokens: &Tokens<'_>) -> Result<()> {
        let open = (0..tokens.len()).find(|at| tokens.is(*at, "(")).unwrap_or(tokens.len());
        let module = tokens.loose((0..open).rfind(|at| tokens.follows(*at, &["USING"])).unwrap_or_default());
        let reads_names = module.contains("vocab") || module.contains("aux");
        if !reads_names && !["fts", "rtree"].iter().any(|known| module.starts_with(known)) {
            return Err(Rule::DataRules.refuse("", "").into());
        }
        for at in (open..tokens.len()).filter(|at| reads_names || tokens.follows(*at, &["="])) {
            if let Some(table) = self.lookup(&Name::new("", tokens.name(at)))? {
                let verdict = self.open(&table)?;
                // An index over a table holds the columns that it lists, and a vocabulary holds them all.
                if verdict.needs_splice()
                    && (reads_names
                        || verdict.guarded().any(|(column, _)| {
                            (open..tokens.len()).any(|at| tokens.loose(at) == loose(&column.name))
                        }))
                {
                    return Err(Rule::HiddenColumns.refuse("", "").into());
                }
            }
        }
        Ok(())
    }
}
