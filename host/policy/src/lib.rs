//! sqldock's judgement of SQL: what a statement does, and what it may see.
//!
//! [`Policy::judge`] reads the text alone and holds it to an access level. [`Guard::approve`] then
//! applies the data rules, and gives the [`Approved`] statement that a connection takes. This crate
//! does no I/O: it asks its caller's [`Catalog`].

mod access;
mod approved;
mod guard;
mod names;
mod refusal;
mod rules;
mod sql;

pub use access::{Access, Change, Form, Judged, Verb};
pub use approved::{Approved, Savepoint};
pub use guard::{Catalog, Effect, Guard, Memory, Reach, Reached, Redacted, Route, RowFilter};
pub use refusal::{Denial, Refusal, Rule};
pub use rules::{Mask, Pattern, Rules};
pub use sql::limits::MAX_SQL_BYTES;
use sqldock_plugin_api::{Dialect, Name};

/// Everything that decides what one connection's statements may do.
#[derive(Clone, Debug)]
pub struct Policy {
    pub dialect: Dialect,
    pub access: Access,
    pub rules: Rules,
    /// Whether the driver runs several statements in one call.
    pub scripts: bool,
}

impl Policy {
    /// Reads a statement, and refuses it if it needs more than `ceiling` or the connection allows.
    pub fn judge<'s>(&'s self, sql: &'s str, ceiling: Access) -> Result<Judged<'s>, Refusal> {
        access::judge(self, sql, ceiling.min(self.access), false)
    }

    /// The names that a person may mean by `table`, most literal first. It may be qualified, quoted
    /// or neither, and may hold spaces or dots.
    pub fn readings(&self, table: &str, schema: Option<&str>) -> Vec<Name> {
        let given = schema.unwrap_or_default();
        let mut readings = vec![Name::new(given, table)];
        let split =
            if self.dialect.lexicon.path_names { table.rsplit_once('.') } else { table.split_once('.') };
        if let Some((schema, name)) = split {
            readings.insert(0, Name::new(schema, name));
        }
        if let Ok(tokens) = sql::Tokens::new(table, &self.dialect)
            && let Some(chain) = tokens.chain(0).filter(|chain| chain.end() == tokens.len())
        {
            let name = tokens.table_name(chain);
            readings.push(if name.schema.is_empty() { Name::new(given, name.name) } else { name });
        }
        readings.dedup();
        readings
    }
}
