//! The data rules, applied to statements and to the catalog.
//!
//! Columns are not chased through expressions. Each relation is resolved against the catalog, and one
//! that has a column rule is replaced by a subquery over what may be seen of it. A relation that
//! cannot be replaced, in a view's definition or as a write's target, is held to stricter rules.

mod beneath;
mod cascade;
mod columns;
mod estimate;
mod listing;
mod metadata;
mod partitions;
mod relations;
mod routines;
mod scope;
mod splice;
mod strict;
mod system;
mod triggers;
mod walk;

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
};

use beneath::Beneath;
pub(crate) use beneath::Unspoken;
pub use cascade::{Effect, Reach, Reached, Route};
pub use listing::RowFilter;
pub use metadata::Redacted;
use relations::Verdict;
use sqldock_plugin_api::{Name, Routine, Table, TableQuery};

use crate::{
    Access, Approved, Denial, Form, Judged, Policy, Refusal, Rule,
    approved::Edit,
    sql::{Kind, Tokens},
};

type Result<T> = std::result::Result<T, Denial>;

/// Statements longer than this are rarely repeated.
const MAX_REMEMBERED_TOKENS: usize = 500;

/// Where the guard learns a database's structure.
pub trait Catalog {
    fn tables(&mut self, query: &TableQuery) -> sqldock_plugin_api::Result<Vec<Table>>;
    fn routines(&mut self, names: &[String]) -> sqldock_plugin_api::Result<Vec<Routine>>;
}

/// What guards have learned from one catalog. It never expires: its owner replaces it.
#[derive(Default)]
pub struct Memory {
    lookups: Shared<Name, Option<Arc<Table>>>,
    verdicts: Shared<Name, std::result::Result<Arc<Verdict>, Refusal>>,
    routines: Shared<String, Arc<[Routine]>>,
    /// The rule on each table's own partition key.
    keys: Shared<Name, Option<Rule>>,
    /// The edits for each shape of read that has passed.
    edits: Shared<String, (Arc<[Edit]>, Unspoken)>,
}

struct Shared<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Shared<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned()
    }

    fn put(&self, key: K, value: V) -> V {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(key, value.clone());
        value
    }
}

/// Applies one connection's data rules during one call.
pub struct Guard<'g> {
    policy: &'g Policy,
    catalog: &'g mut dyn Catalog,
    memory: &'g Memory,
    /// The views whose definitions are being judged, outermost first.
    views: Vec<Name>,
    /// The routine bodies that the current statement or view has already led to.
    bodies: HashSet<String>,
    /// What lies beneath the tables that the current statement or view has led to.
    beneath: Beneath,
    /// Whether the functions that are being judged may be outside the allowed schemas.
    any_schema: bool,
}

impl<'g> Guard<'g> {
    pub fn new(policy: &'g Policy, catalog: &'g mut dyn Catalog, memory: &'g Memory) -> Self {
        Self {
            policy,
            catalog,
            memory,
            views: Vec::new(),
            bodies: HashSet::new(),
            beneath: Beneath::default(),
            any_schema: false,
        }
    }

    /// Gives the statement as it may run. With no data rules, the catalog is not asked.
    pub fn approve<'s>(&mut self, judged: &Judged<'s>) -> Result<Approved<'s>> {
        if self.policy.rules.is_empty() {
            return Ok(Approved::new(judged, &[]));
        }
        self.bodies.clear();
        self.beneath = Beneath::default();
        let start = match judged.form {
            _ if judged.needs == Access::Admin => {
                let message =
                    "admin statements are off on a connection with data rules, since they could undo them";
                return Err(Rule::DataRules.refuse(message, "use a connection without data rules").into());
            }
            Form::Data => 0,
            Form::Plan(start) => start,
            _ => {
                let row_filter = self.listing(&judged.tokens)?;
                return Ok(Approved::new(judged, &[]).filtered(row_filter));
            }
        };
        let shape = (judged.needs == Access::ReadOnly).then(|| shape(&judged.tokens)).flatten();
        if let Some((edits, unspoken)) = shape.as_ref().and_then(|shape| self.memory.edits.get(shape)) {
            return Ok(Approved::new(judged, &edits).keeping(unspoken));
        }
        let walked = self.walk(&judged.tokens, start, false)?;
        if !judged.changes.is_empty() {
            self.reach(judged)?;
        }
        let unspoken = self.unspoken()?;
        if start > 0 {
            splice::check_plan(&judged.tokens, start, &walked, unspoken)?;
        }
        let edits = self.splice(&judged.tokens, &walked)?;
        let approved = Approved::new(judged, &edits).keeping(unspoken);
        splice::verify(self.policy, approved.sql(), start, &walked)?;
        if let Some(shape) = shape {
            self.memory.edits.put(shape, (edits.into(), unspoken));
        }
        Ok(approved)
    }
}

/// The statement without the literals that it compares with, which no verdict depends on.
fn shape(tokens: &Tokens<'_>) -> Option<String> {
    let compared = |at: usize| {
        matches!(tokens.kind(at), Kind::Number | Kind::String)
            && (tokens.kind(at.wrapping_sub(1)) == Kind::Operator
                || tokens.follows(at, &["BETWEEN", "AND", "LIKE"]))
    };
    let texts = (0..tokens.len()).flat_map(|at| [if compared(at) { "" } else { tokens.text(at) }, "\0"]);
    (tokens.len() <= MAX_REMEMBERED_TOKENS && !tokens.hinted).then(|| texts.collect())
}
