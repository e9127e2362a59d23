//! What a driver says about itself, and what it is told about a connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Dialect;

/// A driver's description of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// The engine's name in settings. The library is `libsqldock_<name>`.
    pub name: String,
    /// The driver's own version.
    pub version: String,
    /// The URL schemes that it serves. Each also works as the engine's name.
    pub schemes: Vec<String>,
    /// Endings of the database files that it opens, for a bare path; `*` stands for any other.
    pub file_extensions: Vec<String>,
    /// The keys that it takes under a connection's `options`.
    pub options: Vec<String>,
    /// If options alone can describe a connection: the URL for one that has none, with `{key}` for an option.
    pub default_url: Option<String>,
    /// The TCP port of a URL that names none, which a tunnel needs. Since 1.1.
    pub default_port: Option<u16>,
    /// What it offers beyond reading.
    pub capabilities: Vec<Capability>,
    /// Whether schemas are separate databases, so that tools look only in the URL's unless told otherwise.
    pub schemas_are_databases: bool,
    /// Whether a column of any type can hold a value of any other.
    pub loose_types: bool,
    /// Its SQL.
    pub dialect: Dialect,
    /// How the engine keeps a read from writing, in a few words.
    pub enforcement: String,
    /// A few lines for the assistant on what is peculiar to this engine.
    pub manual: String,
}

impl Manifest {
    /// Whether the driver declares `capability`.
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

/// Something that a driver may offer. The host uses none that is not declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// The catalog gives all that data rules need: relatives, generated columns, and the text of
    /// views and routines.
    DataRules,
    /// Writes, inside transactions.
    Write,
    /// A rollback also undoes changes to the schema.
    TransactionalDdl,
    /// Scripts: the host runs their statements one by one, in one transaction.
    Scripts,
    /// [`Connection::load`](crate::Connection::load).
    BulkLoad,
    /// [`Connection::estimate`](crate::Connection::estimate), for an engine that charges for each
    /// statement. A dry run and a plan are then its estimate, and cost nothing.
    Estimates,
    /// [`Connection::sample`](crate::Connection::sample).
    Sample,
    /// Parameters by name. Each comes as a [`Cell::Json`](crate::Cell::Json) with `name`, `value` and
    /// perhaps `type`.
    NamedParams,
    /// [`Connection::health`](crate::Connection::health). Since 1.1.
    Health,
    /// [`Connection::suppose_index`](crate::Connection::suppose_index). Since 1.1.
    TrialIndexes,
    /// A capability of a later revision.
    #[serde(other)]
    Unknown,
}

/// Where to connect.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    /// The connection's URL, which may hold a password.
    pub url: String,
    /// The connection's `options`. Only declared keys occur.
    pub options: BTreeMap<String, String>,
    /// Whether any statement on this connection may write.
    pub writable: bool,
    /// If the URL's hosts are the near ends of tunnels: the host and port that each leads to. A certificate
    /// must fit that name. Since 1.1.
    pub tunnelled: Vec<(String, u16)>,
}

/// Facts about a server and the account in use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Info {
    /// Names and values, such as `version` and `user`.
    pub facts: Vec<(String, String)>,
    /// What the account may do, in the engine's words.
    pub privileges: Vec<String>,
    /// Privileges on single tables, or on all of a schema's under the name `*`. They stand apart
    /// so that data rules can leave tables out.
    pub table_privileges: Vec<(crate::Name, String)>,
}
