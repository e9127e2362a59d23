//! The PostgreSQL driver for sqldock.
//!
//! tokio-postgres signs in. Statements then go over the same socket as plain protocol messages,
//! because its client cannot ask for text results or put a whole read in one round trip.

mod catalog;
mod connect;
mod connection;
mod dialect;
mod home;
mod relatives;
mod tls;
mod values;
mod wire;

use sqldock_plugin_api::{Capability, Connection, Driver, Manifest, Result, Target, export_driver, words};

export_driver!(Postgres);

#[derive(Default)]
struct Postgres;

impl Driver for Postgres {
    fn manifest(&self) -> Manifest {
        Manifest {
            name: "postgres".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: words("postgres postgresql pg"),
            options: words("ssl sslmode sslrootcert sslcert sslkey"),
            default_port: Some(connect::DEFAULT_PORT),
            capabilities: vec![
                Capability::DataRules,
                Capability::Write,
                Capability::TransactionalDdl,
                Capability::Scripts,
                Capability::BulkLoad,
                Capability::Health,
                Capability::TrialIndexes,
            ],
            dialect: dialect::dialect(),
            enforcement: "each read runs alone in a READ ONLY transaction that is rolled back".into(),
            manual:
                "Placeholders are $1, $2. Cast one whose type is unclear ($1::text), and send an array as \
                     text ('{1,2}'). A name with capitals needs double quotes."
                    .into(),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::Session::open(target)?))
    }
}
