//! `SHOW`, `DESCRIBE` and `PRAGMA` under the data rules. They cannot be spliced, so only the forms that
//! a dialect lists run, and their rows are filtered on the way out.

use std::collections::HashSet;

use sqldock_plugin_api::{Cell, Listing, Name, Subject, TableQuery};

use super::{Guard, Result, relations::Treatment, system::one_of};
use crate::{
    Denial, Rule, Rules,
    sql::{Kind, Tokens},
};

/// Says which rows of a result may be shown, by the name in one column.
#[derive(Debug)]
pub struct RowFilter {
    column: usize,
    keep: Keep,
}

#[derive(Debug)]
enum Keep {
    Names(HashSet<String>),
    Schemas(Rules),
}

impl RowFilter {
    pub fn keeps(&self, row: &[Cell<'_>]) -> bool {
        let Some(Cell::Text(name) | Cell::Bytes(name)) = row.get(self.column) else { return false };
        str::from_utf8(name).is_ok_and(|name| match &self.keep {
            Keep::Names(names) => names.contains(name),
            Keep::Schemas(rules) => rules.allows_schema(name),
        })
    }
}

fn unlisted() -> Denial {
    let message = "this form could show guarded tables or columns";
    Rule::DataRules.refuse(message, "use tables_list, table_describe or columns_search").into()
}

/// The index after a listing's words, if the statement starts with them. A pragma may name its schema.
fn after_words(tokens: &Tokens<'_>, listing: &Listing) -> Option<usize> {
    listing.words.split(' ').try_fold(0, |at, word| {
        let at = if at == 1 && tokens.is(0, "PRAGMA") { tokens.chain(at)?.last } else { at };
        (tokens.is_name(at) && tokens.name(at).eq_ignore_ascii_case(word)).then_some(at + 1)
    })
}

impl Guard<'_> {
    pub(super) fn listing(&mut self, tokens: &Tokens<'_>) -> Result<Option<RowFilter>> {
        let listings = self.policy.dialect.listings.iter();
        let (mut at, listing) = listings
            .filter_map(|listing| Some((after_words(tokens, listing)?, listing)))
            .max_by_key(|(at, _)| *at)
            .ok_or_else(unlisted)?;
        let mut name = Name::default();
        if listing.subject == Some(Subject::Table) {
            at += usize::from(tokens.is_any(at, &["FROM", "IN", "=", "("]));
            let chain = tokens
                .chain(at)
                .or((tokens.kind(at) == Kind::String).then_some(crate::sql::Chain { first: at, last: at }));
            let chain = chain.ok_or_else(unlisted)?;
            (name, at) = (tokens.table_name(chain), chain.end());
        }
        if listing.subject.is_some() && tokens.is_any(at, &["FROM", "IN"]) {
            (name.schema, at) = (tokens.name(at + 1).into(), at + 2);
        }
        // A condition could hold a subquery or a call.
        if (at..tokens.len()).any(|at| tokens.is(at, "(")) {
            return Err(unlisted());
        }
        let keep = match (listing.subject, listing.rows) {
            (Some(Subject::Table), _) => {
                self.listed_columns(&name, listing)?.map(|names| Keep::Names(names.into_iter().collect()))
            }
            (_, Some((_, Subject::Table))) => {
                if !name.schema.is_empty() && !self.policy.rules.allows_schema(&name.schema) {
                    let message = format!("`{}` is outside the allowed schemas", name.schema);
                    return Err(Rule::Schemas.refuse(message, "schemas_list shows the allowed ones").into());
                }
                let tables = self.list(&TableQuery { schema: Some(name.schema), ..TableQuery::default() })?;
                Some(Keep::Names(tables.into_iter().map(|table| table.name.name).collect()))
            }
            (_, Some(_)) => Some(Keep::Schemas(self.policy.rules.clone())),
            (_, None) => None,
        };
        Ok(keep.zip(listing.rows).map(|(keep, (column, _))| RowFilter { column, keep }))
    }

    /// For a listing about one table, the columns that it may show, unless it may show everything.
    fn listed_columns(&mut self, name: &Name, listing: &Listing) -> Result<Option<Vec<String>>> {
        let table = self.lookup(name)?.ok_or_else(|| self.unknown(name))?;
        let verdict = self.open(&table)?;
        if listing.rows.is_none() {
            return if verdict.needs_splice() || self.redact(&verdict)?.withheld > 0 {
                Err(unlisted())
            } else {
                Ok(None)
            };
        }
        // A masked column's default is one of its values.
        let shown = verdict.each().filter(|(column, treatment)| match treatment {
            Treatment::Shown => true,
            Treatment::Masked(_) => column.default.is_none(),
            Treatment::Hidden => false,
        });
        Ok(verdict.needs_splice().then(|| shown.map(|(column, _)| column.name.clone()).collect()))
    }

    /// Judges a pragma that is called as a function, and gives the condition that its rows must meet.
    pub(super) fn pragma_function(&mut self, pragma: &str, table: Option<&Name>) -> Result<Option<String>> {
        let (dialect, words) = (&self.policy.dialect, format!("PRAGMA {}", pragma.to_ascii_uppercase()));
        let listing = dialect
            .listings
            .iter()
            .find(|listing| listing.words == words && listing.subject == Some(Subject::Table));
        let (listing, table) = listing.zip(table).ok_or_else(unlisted)?;
        Ok(self.listed_columns(table, listing)?.map(|names| one_of(dialect, "name", &names)))
    }
}
