//! The SQLite driver for sqldock.

mod catalog;
mod connection;
mod create_text;
mod dialect;
mod open;

use sqldock_plugin_api::{Capability, Connection, Driver, Manifest, Result, Target, export_driver, words};

export_driver!(Sqlite);

/// The driver.
#[derive(Default)]
pub struct Sqlite;

impl Driver for Sqlite {
    fn manifest(&self) -> Manifest {
        Manifest {
            name: "sqlite".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: words("sqlite sqlite3 file"),
            file_extensions: words("db sqlite sqlite3 *"),
            capabilities: vec![
                Capability::DataRules,
                Capability::Write,
                Capability::TransactionalDdl,
                Capability::BulkLoad,
            ],
            loose_types: true,
            dialect: dialect::dialect(),
            enforcement: "query_only and an authorizer; a read-only connection opens the file read-only"
                .into(),
            manual:
                "Placeholders are ? or ?1. A number sent as a string compares as text. Dates are text or \
                     numbers: use date() and strftime(). PRAGMAs that only report work."
                    .into(),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        Ok(Box::new(open::open(target)?))
    }
}
