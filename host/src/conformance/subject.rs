//! The driver that is being checked, and a table to check it on.

use std::sync::Arc;

use sqldock_plugin_api::{
    Capability, Connection, Detail, Dialect, Driver, Mode, Name, Outcome, Rows, RunOptions, Statement, Table,
    TableKind, TableQuery, Target, abi::Imported,
};

use super::{Fault, Result};
use crate::{
    config::{Config, Environment, Setting, Sources},
    drivers::Drivers,
    state::random_hex,
};

pub struct Subject {
    drivers: Drivers,
    pub driver: Arc<Imported>,
    /// Writable if the driver can write, so that only the mode stands in a write's way.
    pub target: Target,
    /// One with a row and two columns: made for the checks if the driver can write, and else found.
    pub table: Table,
    /// What the name of everything that the checks make starts with.
    prefix: String,
}

pub fn write(connection: &mut dyn Connection, sql: &str) -> Result<Outcome> {
    let options = RunOptions { mode: Mode::Write, ..RunOptions::default() };
    Ok(connection.run(&Statement { sql, params: &[], options }, &mut Rows::default())?)
}

/// The first cell that a read gives.
pub fn value(connection: &mut dyn Connection, sql: &str) -> Result<String> {
    Ok(Rows::read(connection, sql, &[])?.rows.first().map(|row| row.text(0)).unwrap_or_default())
}

pub fn find(connection: &mut dyn Connection, name: &Name) -> Result<Option<Table>> {
    let query = TableQuery { named: Some(name.clone()), detail: Detail::Full, ..TableQuery::default() };
    Ok(connection.tables(&query)?.pop())
}

impl Subject {
    pub fn prepare(drivers: Drivers, url: String) -> Result<Self> {
        let driver = drivers.found[0].driver.clone();
        let writable = driver.manifest.has(Capability::Write);
        let mut subject = Self {
            drivers,
            driver,
            target: Target { url, ..Target::default() },
            table: Table::default(),
            prefix: format!("sqldock_check_{}", random_hex(4)?),
        };
        subject.target = Target { writable, ..subject.config(&[])?.connections.remove(0).route.target };
        let connection = &mut *subject.connect()?;
        if writable {
            subject.table = subject.create(connection, "base")?;
            write(
                connection,
                &format!("INSERT INTO {} (a, b) VALUES (1, 2)", subject.quoted(&subject.table.name)),
            )?;
            return Ok(subject);
        }
        for listed in
            connection.tables(&TableQuery::default())?.iter().filter(|table| table.kind == TableKind::Table)
        {
            let has_rows =
                value(connection, &format!("SELECT count(*) FROM {}", subject.quoted(&listed.name)))? != "0";
            if let Some(table) =
                find(connection, &listed.name)?.filter(|table| has_rows && table.columns.len() > 1)
            {
                return Ok(Self { table, ..subject });
            }
        }
        Err(Fault("the catalog has no table with a row and two columns".into()))
    }

    /// The host's settings for this database, with these general keys.
    pub fn config(&self, keys: &[(&str, &str)]) -> Result<Config> {
        let flags = keys
            .iter()
            .chain(&[("audit_log", "off"), ("max_bytes_per_day", "0")])
            .map(|(key, value)| Setting::new(key, value, key))
            .collect();
        let sources = Sources { databases: vec![self.target.url.clone()], flags, file: None };
        Config::load(&sources, &Environment::default(), &self.drivers).map_err(Fault)
    }

    pub fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(self.driver.connect(&self.target)?)
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.driver.manifest.has(capability)
    }

    pub fn dialect(&self) -> &Dialect {
        &self.driver.manifest.dialect
    }

    pub fn quoted(&self, name: &Name) -> String {
        self.dialect().quote_table(name)
    }

    pub fn scratch(&self, purpose: &str) -> Name {
        Name::new("", format!("{}_{purpose}", self.prefix))
    }

    pub fn create_sql(&self, purpose: &str) -> String {
        format!("CREATE TABLE {} (a INTEGER, b INTEGER)", self.scratch(purpose))
    }

    pub fn create(&self, connection: &mut dyn Connection, purpose: &str) -> Result<Table> {
        write(connection, &self.create_sql(purpose))?;
        find(connection, &self.scratch(purpose))?
            .ok_or_else(|| Fault("the catalog lacks a table that was just made".into()))
    }

    /// As another connection sees it.
    pub fn count(&self, table: &Name) -> Result<String> {
        value(&mut *self.connect()?, &format!("SELECT count(*) FROM {}", self.quoted(table)))
    }

    pub fn clean_up(&self) {
        let dropped = || {
            let query = TableQuery { schema: Some(self.table.name.schema.clone()), ..TableQuery::default() };
            let mut made = self.connect()?.tables(&query)?;
            made.retain(|table| table.name.name.to_lowercase().starts_with(&self.prefix));
            made.sort_by_key(|table| table.kind != TableKind::View);
            made.iter().try_for_each(|table| {
                let kind = if table.kind == TableKind::View { "VIEW" } else { "TABLE" };
                write(&mut *self.connect()?, &format!("DROP {kind} {}", self.quoted(&table.name))).map(drop)
            })
        };
        if let Err(Fault(why)) = dropped() {
            tracing::warn!("tables named {}_* may be left: {why}", self.prefix);
        }
    }
}
