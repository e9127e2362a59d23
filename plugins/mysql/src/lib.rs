//! The MySQL and MariaDB driver for sqldock.

mod catalog;
mod connect;
mod connection;
mod create_table;
mod dialect;
mod values;

use sqldock_plugin_api::{Capability, Connection, Driver, Manifest, Result, Target, export_driver, words};

export_driver!(MySql);

#[derive(Default)]
struct MySql;

impl Driver for MySql {
    fn manifest(&self) -> Manifest {
        Manifest {
            name: "mysql".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: words("mysql mariadb"),
            options: words("ssl sslmode sslrootcert sslcert sslkey socket keepalive_ms"), default_port: Some(connect::DEFAULT_PORT),
            capabilities: vec![Capability::DataRules, Capability::Write, Capability::BulkLoad, Capability::Health],
            schemas_are_databases: true,
            dialect: dialect::dialect(),
            enforcement: "each read runs alone in a read-only session, which is then reset".into(),
            manual: "Placeholders are ?. Quote names with backticks: \"text\" is a string. A schema is a database. \
                     SHOW and DESCRIBE work."
                .into(),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::Session::open(target)?))
    }
}
